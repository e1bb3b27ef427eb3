//! What viewers and offline renderers need: drawing, waking, the offline loop, and statistics.

use std::sync::{Arc, mpsc};

use miptail::{
    Alpha, Backend, Config, Cpu, Error, Format, Hints, InMemory, Lookup, Region, Sampler, Streamer,
    TextureDesc, TextureId, TileSource, Viewport,
};

use crate::reference::Coded;
use crate::rig::{FOREVER, Rig, check, config, gated, hooked, square, tiles};

fn encode(linear: f32) -> f32 {
    255.0
        * if linear <= 0.0031308 {
            12.92 * linear
        } else {
            1.055 * linear.min(1.0).powf(1.0 / 2.4) - 0.055
        }
}

pub fn a_drawing_has_the_texels_of_its_view_and_a_sleeper_is_woken_for_it<B: Rig>() {
    const BEHIND: [f32; 3] = [0.1, 0.5, 0.9];
    let (mut streamer, (wake, woken)) = (B::streamer(16), mpsc::channel());
    streamer.set_waker(move || wake.send(()).unwrap_or_default());
    let flat = TextureDesc::new(512, 256, Format::RGBA8);
    let mut descs =
        vec![flat, flat.with_alpha(Alpha::Premultiplied).layered(3), flat.with_alpha(Alpha::Data)];
    descs.push(flat.volume(4));
    for (i, desc) in descs.into_iter().enumerate() {
        let (source, is_set) = (Coded::new(desc), i == 2);
        let id = match is_set {
            true => streamer.add_udim(
                [([1, 0], Arc::new(source) as Arc<dyn TileSource>)],
                Sampler::point(),
                Hints::empty(),
            ),
            false => streamer.add(source, Sampler::point()),
        };
        let (id, layer) = (id.unwrap(), desc.extent().depth - 1);
        for (level, [left, top]) in [(0, [450, -10]), (1, [200, 100])] {
            let (scale, shift) = (f64::from(1 << level), if is_set { 512.0 } else { 0.0 });
            let view = Viewport::new(90, 50)
                .at([f64::from(left) * scale + shift, f64::from(top) * scale], scale);
            let (view, mut pixels) =
                (view.layer(layer).exposure(-1.0).background(BEHIND), vec![[0; 4]; 90 * 50]);
            while !streamer.draw(id, &view, &mut pixels).unwrap() {
                woken.recv_timeout(FOREVER).unwrap();
            }
            let size = desc.level_extent(level);
            for ([x, y, _], pixel) in Region::new(0, 0, 90, 50).positions().zip(pixels) {
                let [x, y] = [x.wrapping_add_signed(left), y.wrapping_add_signed(top)];
                let color = source.color(level, [x, y, size.depth - 1]);
                let (own, behind) = match desc.alpha() {
                    _ if x >= size.width || y >= size.height => (0.0, 1.0),
                    Alpha::Straight => (color[3], 1.0 - color[3]),
                    Alpha::Premultiplied => (1.0, 1.0 - color[3]),
                    _ => (1.0, 0.0),
                };
                let expected = [0, 1, 2].map(|c| encode(0.5 * color[c] * own + BEHIND[c] * behind));
                assert!(
                    (0..3).all(|c| (f32::from(pixel[c]) - expected[c]).abs() < 0.6),
                    "{pixel:?}, not {expected:?}, at {x},{y} of {desc:?}"
                );
            }
        }
        assert!(matches!(
            streamer.draw(id, &Viewport::new(2, 2), &mut [[0; 4]; 3]),
            Err(Error::Invalid(_))
        ));
    }
}

pub fn a_sleeper_is_woken_to_make_room_and_then_left_alone<B: Rig>() {
    let (mut streamer, (wake, woken)) = (B::streamer(7), mpsc::channel());
    streamer.set_waker(move || wake.send(()).unwrap_or_default());
    let id = streamer.add(square(4096, 0), Sampler::point()).unwrap();
    // Each view takes most of the budget.
    for row in 0..4 {
        let lookups = tiles(4096, Region::new(0, 2 * row, 28, 2));
        while !streamer.sample(id, &lookups).unwrap().iter().all(|sample| sample.exact) {
            woken.recv_timeout(FOREVER).unwrap();
        }
    }
    let mut frames_that_woke = 0;
    for _ in 0..20 {
        streamer.sample(id, &tiles(4096, Region::new(0, 6, 28, 2))).unwrap();
        streamer.wait(FOREVER).unwrap();
        frames_that_woke += usize::from(woken.try_iter().count() > 0);
    }
    assert!(frames_that_woke <= 2, "{frames_that_woke}");
}

pub fn a_sleeper_is_woken_for_what_it_came_too_late_for_and_for_each_change<B: Rig>() {
    let (mut streamer, (wake, woken)) = (B::streamer(7), mpsc::channel());
    let (source, whole) = (square(64, 0), Region::new(0, 0, 64, 64));
    let id = streamer.add(source, Sampler::point()).unwrap();
    streamer.read(id, 0, whole).unwrap();
    streamer.set_waker(move || wake.send(()).unwrap_or_default());
    woken.recv_timeout(FOREVER).unwrap();
    for change in 0..4 {
        // This frame loads nothing, so only the change can wake.
        streamer.sample(id, &[]).unwrap();
        match change {
            0 => streamer.set_sampler(id, Sampler::bilinear()),
            1 => streamer.invalidate(id, whole),
            2 => streamer.replace(id, source),
            _ => streamer.remove(id),
        }
        .unwrap();
        woken.recv_timeout(FOREVER).unwrap();
    }
}

pub fn each_new_waker_hears_of_what_no_frame_has_shown<B: Rig>() {
    let mut streamer = B::streamer(7);
    let id = streamer.add(square(64, 0), Sampler::point()).unwrap();
    streamer.set_sampler(id, Sampler::bilinear()).unwrap();
    for round in 0..4 {
        let (wake, woken) = mpsc::channel();
        streamer.set_waker(move || wake.send(()).unwrap_or_default());
        woken.recv_timeout(FOREVER).unwrap();
        if round % 2 == 0 {
            streamer.clear_waker();
            assert_eq!(woken.recv_timeout(FOREVER), Err(mpsc::RecvTimeoutError::Disconnected));
        }
    }
}

pub fn a_view_over_the_budget_blurs_evenly_whatever_came_before<B: Rig>() {
    let (mut streamer, mut pixels) = (B::streamer(7), vec![[0; 4]; 1280 * 896]);
    let id = streamer.add(square(4096, 0), Sampler::trilinear()).unwrap();
    for scale in [3.0, 1.0, 1.4, 1.0, 1.4] {
        let corner = [640.0, 448.0].map(|half| 2048.0 - half * scale);
        let mut loads = Vec::new();
        for _ in 0..10 {
            streamer.draw(id, &Viewport::new(1280, 896).at(corner, scale), &mut pixels).unwrap();
            streamer.wait(FOREVER).unwrap();
            loads.push(streamer.stats().tiles.loads);
        }
        assert_eq!(loads[7], loads[9], "at {scale}: {loads:?}");
        let resident = streamer.resident(id).unwrap();
        for [x, y, _] in Region::new(0, 0, 20, 14).positions() {
            let [x, y] =
                [(0, x), (1, y)].map(|(i, n)| (corner[i] + f64::from(64 * n) * scale) as u32);
            let covers = |&(level, tile): &(u32, Region)| {
                level <= 2
                    && (tile.x..tile.x + tile.width).contains(&(x >> level))
                    && (tile.y..tile.y + tile.height).contains(&(y >> level))
            };
            assert!(resident.iter().any(covers), "{x},{y} at {scale}");
        }
    }
}

pub fn a_set_is_drawn_with_its_members_alpha_in_any_order_or_refused<B: Rig>() {
    let mut streamer = B::streamer(7);
    let mut draw = |alphas: [Alpha; 2]| {
        let members = (0..).zip(alphas).map(|(u, alpha)| {
            let desc = TextureDesc::new(1, 1, Format::RGBA8).with_alpha(alpha);
            let red = vec![255, 0, 0, if alpha == Alpha::Opaque { 255 } else { 0 }];
            ([u, 0], Arc::new(InMemory::new(desc, red).unwrap()) as Arc<dyn TileSource>)
        });
        let id = streamer.add_udim(members, Sampler::point(), Hints::SMALL).unwrap();
        streamer.set_name(id, "skin").unwrap();
        let second = streamer.members(id).unwrap()[1].1;
        assert_eq!(streamer.texture_stats(second).unwrap().name, "skin 1,0");
        streamer.wait(FOREVER).unwrap();
        let mut pixels = [[0; 4]; 2];
        let view = Viewport::new(2, 1).background([0.0; 3]);
        streamer.draw(id, &view, &mut pixels).map(|_| pixels.map(|pixel| pixel[0]))
    };
    assert_eq!(draw([Alpha::Opaque, Alpha::Straight]).unwrap(), [255, 0]);
    assert_eq!(draw([Alpha::Straight, Alpha::Opaque]).unwrap(), [0, 255]);
    assert!(matches!(draw([Alpha::Straight, Alpha::Premultiplied]), Err(Error::Invalid(_))));
}

pub fn dropped_misses_are_not_loaded<B: Rig>() {
    let (mut streamer, (source, gate)) = (B::streamer(128), gated(square(4096, 0)));
    let id = streamer.add(source, Sampler::point()).unwrap();
    streamer.sample(id, &tiles(4096, Region::new(0, 0, 32, 30))).unwrap();
    while gate.reads.lock().is_empty() {
        std::thread::yield_now();
    }
    streamer.drop_misses().unwrap();
    gate.open();
    streamer.wait(FOREVER).unwrap();
    assert!(streamer.stats().tiles.loads <= 1, "{streamer:?}");
    check(&mut streamer, id, square(4096, 0), Region::new(0, 0, 4, 4));
}

/// Each item takes `steps` filtered samples, each where the last one's colour says.
fn walk<B: Backend>(
    streamer: &mut Streamer<B>,
    id: TextureId,
    items: u32,
    steps: u32,
) -> miptail::Result<Vec<[f32; 4]>> {
    let mut results = vec![[0.0; 4]; items as usize];
    let lookup = |item: u32, step: u32, [r, g, ..]: [f32; 4]| {
        // On the edges of tiles, where a sample is a sum over pages.
        let tile = |i: u32, color: f32| {
            ((i + (3.0 * color) as u32) % 31 + 1) as f32 / 32.0 + color / 8192.0
        };
        Lookup::level([tile(item + 5 * step, r), tile(item / 32 + step, g)], 0.0)
    };
    streamer.until_exact(items, |streamer, items| {
        // Only the last frame of a pass counts, so that one repeats every step's lookups.
        let (mut lookups, mut last) = (Vec::new(), vec![[0.5; 4]; items.len()]);
        let mut is_exact = vec![true; items.len()];
        for step in 0..steps.min(3) {
            lookups
                .extend(items.iter().zip(&last).map(|(&item, &color)| lookup(item, step, color)));
            lookups.extend(
                (3..steps)
                    .filter(|_| step == 0)
                    .flat_map(|step| items.iter().map(move |&item| lookup(item, step, [0.5; 4]))),
            );
            let samples = streamer.sample(id, &lookups)?;
            (0..).zip(&samples).for_each(|(i, sample)| is_exact[i % items.len()] &= sample.exact);
            if !is_exact.contains(&true) {
                return Ok(items.to_vec());
            }
            last =
                samples[samples.len() - items.len()..].iter().map(|sample| sample.color).collect();
        }
        items.iter().zip(last).for_each(|(&item, color)| results[item as usize] = color);
        Ok::<_, Error>((0..items.len()).filter(|&i| !is_exact[i]).map(|i| items[i]).rev().collect())
    })?;
    Ok(results)
}

pub fn offline_results_are_the_same_in_any_budget_or_say_why_there_are_none<B: Rig>() {
    let run = |config: Config, steps| {
        let mut streamer = Streamer::new(B::backend(), config).unwrap();
        let id = streamer.add(square(4096, 0), Sampler::bilinear()).unwrap();
        (walk(&mut streamer, id, 1024, steps), streamer.stats().tiles.evictions)
    };
    let (whole, evictions) = run(config(128), 3);
    assert_eq!(evictions, 0);
    for config in [config(16).workers(1), config(5).workers(5)] {
        let (lean, evictions) = run(config, 3);
        assert!(evictions > 0 && lean.unwrap() == *whole.as_ref().unwrap());
    }
    let error = run(config(5), 31).0.unwrap_err();
    assert!(
        matches!(error, Error::Budget { .. }) && error.to_string().contains("item 0"),
        "{error}"
    );

    let mut streamer = B::streamer(16);
    let broken =
        hooked(
            square(4096, 0),
            |level, _| if level == 0 { Err(Error::other("bad disk")) } else { Ok(()) },
        );
    let id = streamer.add(broken, Sampler::bilinear()).unwrap();
    assert!(walk(&mut streamer, id, 2, 1).unwrap_err().to_string().contains("bad disk"));
    streamer.remove(id).unwrap();
    assert!(walk(&mut streamer, id, 2, 1).unwrap_err().to_string().contains("not there"));
    assert!(
        streamer
            .until_exact(2, |_, _| Ok::<_, Error>(vec![2]))
            .unwrap_err()
            .to_string()
            .contains("not given")
    );
}

pub fn the_summary_names_what_fails_and_what_thrashes<B: Rig>() {
    let mut streamer = B::streamer(7);
    let quiet: Vec<_> =
        (0..12).map(|seed| streamer.add(square(64, seed), Sampler::point()).unwrap()).collect();
    let busy = streamer.add(square(4096, 0), Sampler::point()).unwrap();
    let broken = streamer
        .add(hooked(square(64, 0), |_, _| Err(Error::other("bad disk"))), Sampler::point())
        .unwrap();
    streamer.set_name(busy, "busy\x1b[2J").unwrap();
    assert!(streamer.read(broken, 0, Region::new(0, 0, 1, 1)).is_err());
    (0..6).for_each(|turn| {
        check(&mut streamer, busy, square(4096, 0), Region::new(0, 2 * (turn % 2), 30, 2))
    });
    let (summary, table) = (streamer.summary(), streamer.summary().to_string());
    assert_eq!([0, 1, 2].map(|i| summary.textures[i].id), [broken, busy, quiet[0]]);
    for line in
        [&format!("failing    {broken}"), "bad disk", "thrashing  busy\\u{1b}[2J", "and 4 more"]
    {
        assert!(table.contains(line), "{table}");
    }
}

pub fn streamers_share_a_source_that_is_in_memory<B: Rig>() {
    let (source, mut texels) = (square(1024, 5), vec![0; 5 << 20]);
    let (first, second) = texels.split_at_mut(4 << 20);
    source.read(0, Region::new(0, 0, 1024, 1024), first).unwrap();
    source.read(1, Region::new(0, 0, 512, 512), second).unwrap();
    assert!(InMemory::new(source.desc, texels[1..].to_vec()).is_err());
    let shared = Arc::new(InMemory::new(source.desc, texels).unwrap());
    assert_eq!(shared.info().stored_levels().len(), 2);
    fn use_it<B: Rig>(shared: Arc<dyn TileSource>, source: Coded) {
        let mut streamer = B::streamer(16);
        let id = streamer.add(shared, Sampler::point()).unwrap();
        check(&mut streamer, id, source, Region::new(0, 0, 8, 8));
        let color = streamer.read(id, 1, Region::new(511, 300, 1, 1)).unwrap()[0];
        assert!(crate::rig::distance(color, source.color(1, [511, 300, 0])) < 1e-6);
    }
    std::thread::scope(|scope| {
        scope.spawn(|| use_it::<B>(shared.clone(), source));
        scope.spawn(|| use_it::<B>(shared.clone(), source));
        use_it::<Cpu>(shared.clone(), source);
    });
    assert_eq!(Arc::strong_count(&shared), 1);
}

pub fn a_drawing_equals_its_samples_at_any_zoom_filter_and_address_mode<B: Rig>() {
    use miptail::{Address, Channels, Encoding, Format, Lookup, TextureDesc};
    let rng = &mut fastrand::Rng::with_seed(5);
    let formats = [
        Format::RGBA8_SRGB,
        Format::new(Channels::Grey, Encoding::Unorm16),
        Format::new(Channels::Rgba, Encoding::F16),
    ];
    let mut streamer = B::streamer(32);
    for turn in 0..60 {
        let desc = TextureDesc::new(rng.u32(1..700), rng.u32(1..400), formats[turn % 3])
            .with_alpha(miptail::Alpha::Data);
        let address =
            [Address::Wrap, Address::Clamp, Address::Mirror, Address::Border][rng.usize(..4)];
        let sampler = [Sampler::point(), Sampler::bilinear(), Sampler::trilinear()][rng.usize(..3)]
            .address(address);
        let id = streamer.add(crate::reference::Coded::new(desc), sampler).unwrap();
        let zoom = [1.0, 1.0, 0.125, 0.75, 1.25, 2.0, 3.5, 40.0][rng.usize(..8)];
        let corner = [(); 2].map(|()| f64::from(rng.i32(-40..100)) + [0.0, 0.0625][turn / 3 % 2]);
        let (view, mut pixels) =
            (Viewport::new(300, 170).at(corner, zoom), vec![[0; 4]; 300 * 170]);
        while !streamer.draw(id, &view, &mut pixels).unwrap() {
            streamer.wait(FOREVER).unwrap();
        }
        let places: Vec<_> = Region::new(0, 0, 300, 170)
            .positions()
            .map(|at| [0, 1].map(|i| corner[i] + (f64::from(at[i]) + 0.5) * zoom))
            .collect();
        let lookup = |place: &[f64; 2]| {
            Lookup::level_at([0; 2], place.map(|at| at as f32), zoom.log2() as f32)
        };
        let samples =
            crate::rig::settle(&mut streamer, id, &places.iter().map(lookup).collect::<Vec<_>>());
        let sides = [desc.extent().width, desc.extent().height].map(f64::from);
        let differs = |((pixel, sample), place): &((&[u8; 4], &miptail::Sample), &[f64; 2])| {
            let is_inside = (0..2).all(|i| (0.0..sides[i]).contains(&place[i]));
            (0..3).any(|c| {
                let shown = f32::from(pixel[c]) / 255.0;
                let linear = if shown <= 0.04045 {
                    shown / 12.92
                } else {
                    ((shown + 0.055) / 1.055).powf(2.4)
                };
                (linear - if is_inside { sample.color[c].clamp(0.0, 1.0) } else { 0.0 }).abs()
                    > 0.02
            })
        };
        // A point sample on the edge between two texels may take either.
        let allowed =
            if sampler == Sampler::point().address(address) && zoom > 1.0 { 470 * 4 } else { 0 };
        let wrong: Vec<_> = pixels.iter().zip(&samples).zip(&places).filter(differs).collect();
        assert!(wrong.len() <= allowed, "{desc:?}, {sampler:?}, {view:?}: {:?}", wrong[0]);
        streamer.remove(id).unwrap();
    }
}

pub fn an_infinite_texel_is_drawn_white<B: Rig>() {
    let desc = TextureDesc::new(2, 1, Format::new(miptail::Channels::Grey, miptail::Encoding::F32));
    let source = InMemory::new(desc, [f32::INFINITY, 0.0].map(f32::to_ne_bytes).concat()).unwrap();
    let (mut streamer, mut pixels) = (B::streamer(8), [[0; 4]; 2]);
    let id = streamer.add_with(source, Sampler::point(), Hints::SMALL).unwrap();
    streamer.wait(FOREVER).unwrap();
    streamer.draw(id, &Viewport::new(2, 1), &mut pixels).unwrap();
    assert_eq!(pixels, [[255; 4], [0, 0, 0, 255]]);
}

pub fn a_range_is_spread_evenly_over_the_displays_codes<B: Rig>() {
    let desc = TextureDesc::new(5, 1, Format::new(miptail::Channels::Grey, miptail::Encoding::F32));
    let heights = [-900.0, -100.0, 100.0, 900.0, 8848.0].map(f32::to_ne_bytes).concat();
    let (mut streamer, mut pixels) = (B::streamer(8), [[0; 4]; 5]);
    let id = streamer
        .add_with(InMemory::new(desc, heights).unwrap(), Sampler::point(), Hints::SMALL)
        .unwrap();
    streamer.wait(FOREVER).unwrap();
    streamer.draw(id, &Viewport::new(5, 1).range(-100.0, 900.0), &mut pixels).unwrap();
    assert_eq!(pixels.map(|pixel| pixel[1]), [0, 0, 51, 255, 255]);
    assert!(streamer.draw(id, &Viewport::new(5, 1).range(1.0, 1.0), &mut pixels).is_err());
}
