//! Sparse arrays and texture objects.

use std::sync::Arc;
use std::time::Duration;

use miptail::cuda::{
    Array, Launch, Mapping, Part, ReadMode, Sampling, TextureObject, TileMemory, View,
};
use miptail::{
    Address, Channels, Config, Cuda, Encoding, Extent, Format, Procedural, Region, Sampler,
    Streamer, TextureDesc,
};

use crate::{Gpu, ONE_THREAD, assert_refused, read, with};

const PLAIN: TextureDesc = TextureDesc::new(8, 8, Format::RGBA8);
const FLOAT: Format = Format::new(Channels::Grey, Encoding::F32);

impl Gpu {
    /// Red is 20 times the level, green 20 times the layer, and blue 255 in the right half.
    fn array(&self, desc: TextureDesc) -> Arc<Array> {
        let array = Array::dense(self.stream.context(), desc).unwrap();
        for level in 0..desc.levels() {
            let region = Region::from(desc.level_extent(level));
            let texel = |[x, _, z]: [u32; 3]| {
                [20 * level as u8, 20 * z as u8, 255 * (2 * x / region.width) as u8, 128]
            };
            array
                .write(
                    &self.stream,
                    level,
                    region,
                    &region.positions().flat_map(texel).collect::<Vec<_>>(),
                )
                .unwrap();
        }
        array.into()
    }

    fn sample(&self, handle: u64, u: f32, level: f32, layer: i32) -> [u8; 4] {
        let (kernel, (memory, address)) = (self.kernel("sample"), self.words());
        let launch = Launch::new(&kernel, ONE_THREAD)
            .arg(&handle)
            .arg(&u)
            .arg(&level)
            .arg(&layer)
            .arg(&address);
        // SAFETY: these are the kernel's arguments, and `read` waits for it.
        unsafe { launch.run(&self.stream) }.unwrap();
        read::<f32>(&memory).map(|value| (255.0 * value).round() as u8)
    }
}

#[test]
fn impossible_sampling_and_views_are_refused() {
    let validate = |format, change: fn(&mut Sampling)| with(change).validate(format);
    assert!(validate(FLOAT, |_| {}).is_ok());
    assert_refused(validate(FLOAT, |s| s.anisotropy = 17), "anisotropy");
    assert_refused(validate(FLOAT, |s| s.srgb = true), "sRGB");
    assert_refused(validate(FLOAT, |s| s.min_level = 20.0), "clamped");
    assert_refused(validate(FLOAT, |s| s.level_bias = f32::NAN), "bias");
    assert_refused(validate(FLOAT, |s| s.read_mode = ReadMode::Integer), "integers");
    assert_refused(
        validate(Format::RGBA8, |s| (s.read_mode, s.blend_texels) = (ReadMode::Integer, true)),
        "blended",
    );
    let view = |change: fn(&mut View)| {
        let mut view = View::whole(&PLAIN);
        change(&mut view);
        view.validate(&PLAIN)
    };
    assert!(view(|v| v.format = FLOAT).is_ok());
    assert_refused(view(|v| v.levels = 2..5), "levels");
    assert_refused(view(|v| v.layers = 0..2), "layers");
    assert_refused(view(|v| v.format = Format::new(Channels::Rg, Encoding::F32)), "another size");
}

#[test]
#[ignore = "needs a GPU"]
fn each_sampling_setting_changes_a_sample_and_reads_back() {
    let gpu = Gpu::new();
    let array = gpu.array(PLAIN);
    let check = |change: fn(&mut Sampling), u, level, expected: [u8; 4]| {
        let texture = TextureObject::new(array.clone(), &with(change)).unwrap();
        assert_eq!(
            (gpu.sample(texture.handle(), u, level, -1), texture.sampling().unwrap()),
            (expected, with(change))
        );
    };
    check(|_| {}, 1.2, 1.4, [20, 0, 255, 128]);
    check(|s| s.address[0] = Address::Wrap, 1.2, 0.0, [0, 0, 0, 128]);
    check(|s| s.address[0] = Address::Mirror, 1.8, 0.0, [0, 0, 0, 128]);
    check(
        |s| (s.address[0], s.border) = (Address::Border, [1.0, 1.0, 0.0, 1.0]),
        1.2,
        0.0,
        [255, 255, 0, 255],
    );
    check(|s| s.blend_texels = true, 0.46875, 0.0, [0, 0, 64, 128]);
    check(|s| s.blend_levels = true, 0.0, 1.5, [30, 0, 0, 128]);
    check(|s| s.srgb = true, 0.0, 3.0, [12, 0, 0, 128]);
    check(|s| s.level_bias = 1.0, 0.0, 1.0, [40, 0, 0, 128]);
    check(|s| s.min_level = 2.0, 0.0, 0.0, [40, 0, 0, 128]);
    check(|s| s.max_level = 1.0, 0.0, 3.0, [20, 0, 0, 128]);
    // The conformance suite shows what anisotropy does.
    check(|s| s.anisotropy = 8, 0.0, 0.0, [0, 0, 0, 128]);

    let texture =
        TextureObject::new(array, &with(|s: &mut Sampling| s.read_mode = ReadMode::Integer))
            .unwrap();
    let (kernel, handle, (memory, address)) =
        (gpu.kernel("sample_integers"), texture.handle(), gpu.words());
    // SAFETY: these are the kernel's arguments, and `read` waits for it.
    unsafe { Launch::new(&kernel, ONE_THREAD).arg(&handle).arg(&address).run(&gpu.stream) }
        .unwrap();
    assert_eq!(
        (read::<u32>(&memory), texture.sampling().unwrap().read_mode),
        ([0, 0, 255, 128], ReadMode::Integer)
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_view_picks_levels_layers_and_a_format_and_reads_back() {
    let (gpu, desc) = (Gpu::new(), PLAIN.layered(4));
    let mut view = View::whole(&desc);
    (view.levels, view.layers) = (1..3, 2..4);
    let texture = TextureObject::with_view(gpu.array(desc), &Sampling::default(), &view).unwrap();
    assert_eq!(gpu.sample(texture.handle(), 0.0, 0.0, 1), [20, 60, 0, 128]);
    let resource = texture.resource().unwrap();
    assert_eq!(
        (texture.view().unwrap(), resource.desc, resource.is_sparse),
        (Some(view), desc, false)
    );

    let mut view = View::whole(&desc);
    view.format = Format::new(Channels::Rg, Encoding::Unorm16);
    let other =
        TextureObject::with_view(texture.array().clone(), &Sampling::default(), &view).unwrap();
    drop(texture);
    assert_eq!(
        (&gpu.sample(other.handle(), 0.0, 0.0, 3)[..2], other.view().unwrap()),
        (&[60, 128][..], Some(view))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn sparse_properties_cover_every_shape_and_both_kinds_of_tail() {
    let gpu = Gpu::new();
    let properties =
        |desc| Array::sparse(gpu.stream.context(), desc).unwrap().sparse_properties().unwrap();
    let (large, small) =
        (TextureDesc::new(1024, 1024, Format::RGBA8), TextureDesc::new(100, 60, Format::RGBA8));
    let summary =
        [large, large.layered(3), small.layered(5), large.volume(64)].map(properties).map(|p| {
            assert!(p.tail_bytes > 0 && Format::RGBA8.bytes_for(p.tile) == 64 << 10);
            (p.tile.depth, p.first_tail_level, p.single_tail)
        });
    assert_eq!(summary, [(1, 4, false), (1, 4, false), (1, 0, true), (16, 3, false)]);
    assert_eq!(gpu.array(PLAIN).sparse_properties(), None);
}

#[test]
#[ignore = "needs a GPU"]
fn a_tail_that_follows_tiles_in_one_list_is_mapped() {
    let (gpu, desc) = (Gpu::new(), TextureDesc::new(1023, 777, Format::RGBA8));
    let array = Arc::new(Array::sparse(gpu.stream.context(), desc).unwrap());
    let (properties, memory) = (
        array.sparse_properties().unwrap(),
        TileMemory::new(gpu.stream.context(), 2 << 20).unwrap(),
    );
    let tile = Mapping {
        part: Part::Tiles { level: 0, region: properties.tile.into() },
        to: Some((&memory, 0)),
    };
    let tail = Mapping {
        part: Part::Tail { layer: 0, bytes: 0..properties.tail_bytes },
        to: Some((&memory, 64 << 10)),
    };
    array.map(&gpu.stream, &[tile, tail]).unwrap();
    array.write(&gpu.stream, 9, Extent::new(1, 1).into(), &[1, 2, 3, 4]).unwrap();
    let texture = TextureObject::new(array, &Sampling::default()).unwrap();
    assert_eq!(gpu.sample(texture.handle(), 0.5, 9.0, -1), [1, 2, 3, 4]);
    assert!(texture.resource().unwrap().is_sparse && texture.view().unwrap().is_none());
}

#[test]
#[ignore = "needs a GPU"]
fn a_lent_texture_object_serves_an_unmodified_kernel() {
    let (gpu, desc) = (Gpu::new(), TextureDesc::new(4096, 4096, Format::RGBA8));
    let mut streamer =
        Streamer::new(Cuda::sparse(&gpu.stream).unwrap(), Config::default()).unwrap();
    let source = Procedural::new(desc, |_, [x, y, _]| {
        [(x % 256) as f32 / 255.0, (y % 255) as f32 / 255.0, 0.0, 1.0]
    });
    let id = streamer.add(source, Sampler::point()).unwrap();
    assert_eq!(streamer.begin_frame(&gpu.stream).unwrap().texture_object(id).unwrap(), None);
    streamer.request(id, 0, Region::new(1000, 2000, 100, 100)).unwrap();
    streamer.wait(Duration::from_secs(60)).unwrap();
    let frame = streamer.begin_frame(&gpu.stream).unwrap();
    assert_eq!(
        gpu.sample(frame.texture_object(id).unwrap().unwrap(), 1030.5 / 4096.0, 0.0, -1),
        [6, 8, 0, 255]
    );
}
