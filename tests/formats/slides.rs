//! Which pages of a TIFF are which picture, level and plane, by each vendor's convention.

use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use miptail::{Alpha, AxisKind, Extent, OpenOptions, PixelSize, Region, Role, Shape};

use crate::tiff_file::{Page, Storage, file};
use crate::{Source, assert_level, open, open_with, read};

/// A tiled page of one grey.
fn flat(size: [u32; 2], grey: u8) -> Page {
    Storage { size, chunk: [32, 32], ..Storage::RGB }.page(2, |_, _| grey.into())
}

fn stripped(size: [u32; 2], grey: u8) -> Page {
    Storage { size, chunk: [0, 16], ..Storage::RGB }.page(2, |_, _| grey.into())
}

fn described(page: Page, text: &str) -> Page {
    page.with_bytes(270, text)
}

/// The grey of the first texel of each layer of a level.
fn greys(source: &Source, level: u32) -> Vec<u8> {
    let region =
        Region::new(0, 0, 1, 1).with_depth(0, source.info().desc().level_extent(level).depth);
    read(source, level, region)
        .unwrap()
        .iter()
        .map(|texel| (texel[0] * 255.0).round() as u8)
        .collect()
}

fn roles(source: &Source) -> Vec<Role> {
    source.metadata().pictures.iter().map(|picture| picture.role).collect()
}

fn with(options: OpenOptions, bytes: &[u8]) -> Source {
    open_with(&options, bytes.into()).unwrap()
}

fn refused(options: OpenOptions, bytes: &[u8]) -> String {
    open_with(&options, bytes.into()).unwrap_err().to_string()
}

#[test]
fn a_level_belongs_to_the_picture_before_it() {
    let reduced = |grey| flat([64, 48], grey).with(254, [1]);
    let bytes = file([flat([128, 96], 1), flat([128, 96], 2), reduced(3), flat([90, 40], 4)]);
    assert_eq!(greys(&open(bytes.clone()), 1), [1, 2]);
    assert_eq!(greys(&with(OpenOptions::new().layer(1), &bytes), 1), [3]);
    assert_eq!(greys(&with(OpenOptions::new().picture(1), &bytes), 0), [4]);
    assert!(
        refused(OpenOptions::new().picture("label"), &bytes).contains("0 (scene 0), 1 (scene 1)")
    );
    assert!(refused(OpenOptions::new().picture("scene"), &bytes).contains("choose by number"));
    assert!(refused(OpenOptions::new().layer(2), &bytes).contains("the last is 1"));

    // QPTIFF gives each level of all its channels, with a thumbnail in between.
    let qpi = |page, kind, name| {
        described(
            page,
            &format!(
                "<PerkinElmer-QPI-ImageDescription><ImageType>{kind}</ImageType><Name>{name}</Name></PerkinElmer-QPI-ImageDescription>"
            ),
        )
    };
    let channels = [
        qpi(flat([128, 96], 1), "FullResolution", "DAPI"),
        qpi(flat([128, 96], 2), "FullResolution", "Cy5"),
    ];
    let bytes = file(channels.into_iter().chain([
        qpi(stripped([32, 24], 9), "Thumbnail", ""),
        reduced(3),
        reduced(4),
    ]));
    assert_eq!(greys(&open(bytes.clone()), 1), [3, 4]);
    assert_eq!(greys(&with(OpenOptions::new().plane(AxisKind::Channel, "cy5"), &bytes), 1), [4]);
}

#[test]
fn aperios_associated_pictures_properties_and_absent_tiles() {
    let mut full =
        described(flat([128, 96], 1), "Aperio Image Library\n128x96|AppMag = 20|MPP = 0.499");
    full.chunks[1].clear();
    let others = [
        stripped([32, 24], 2),
        flat([32, 24], 3),
        stripped([40, 40], 4).with(254, [1]),
        stripped([80, 30], 5).with(254, [9]),
    ];
    let bytes = file([full].into_iter().chain(others));
    let source = open(bytes.clone());
    assert_eq!(roles(&source), [Role::Scene, Role::Thumbnail, Role::Label, Role::Macro]);
    assert!(source.metadata().properties.contains(&("aperio.AppMag".into(), "20".into())));
    assert_eq!(
        (greys(&source, 2), greys(&with(OpenOptions::new().picture("label"), &bytes), 0)),
        (vec![3], vec![4])
    );
    assert_eq!(
        (source.info().desc().alpha(), read(&source, 0, Region::new(40, 0, 1, 1)).unwrap()),
        (Alpha::Straight, vec![[0.0; 4]])
    );
}

#[test]
fn philipss_padded_levels_are_cut_to_their_spacing() {
    let level = |spacing| {
        format!(
            r#"<DataObject ObjectType="PixelDataRepresentation"><Attribute Name="DICOM_PIXEL_SPACING">"{spacing}" "{spacing}"</Attribute></DataObject>"#
        )
    };
    let xml = format!(
        r#"<DataObject ObjectType="DPUfsImport">{}{}</DataObject>"#,
        level(0.00025),
        level(0.0005)
    );
    let padded = Storage { size: [96, 64], chunk: [32, 32], ..Storage::RGB }
        .page(2, |[x, y, _], _| if x < 80 && y < 48 { 51 } else { 255 });
    let first =
        described(flat([160, 96], 1), &xml).with_bytes(305, "Philips DP v1.0").with(32997, [2]);
    let source =
        open(file([first, padded.with(254, [1]), described(stripped([30, 30], 2), "Label")]));
    assert_level(&source, 1, 1e-6, |_| [0.2, 0.2, 0.2, 1.0]);
    assert_eq!(
        (roles(&source), source.metadata().pixel_size),
        (vec![Role::Scene, Role::Label], Some(PixelSize::Metres([0.00025 / 1e3; 2])))
    );
}

#[test]
fn leicas_scenes_and_channels_are_where_its_xml_says() {
    let image = |size, dimensions: &str| {
        format!(
            r#"<image><pixels>{dimensions}</pixels><view sizeX="{size}" sizeY="{size}" offsetX="0" offsetY="0"/></image>"#
        )
    };
    let images = [
        image(9000, r#"<dimension r="0" ifd="0"/>"#),
        image(640, r#"<dimension c="1" ifd="1"/><dimension c="0" ifd="2"/>"#),
        image(320, r#"<dimension ifd="3"/>"#),
    ];
    let xml = format!(
        r#"<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01"><collection sizeX="9000" sizeY="9000">{}</collection></scn>"#,
        images.concat()
    );
    let bytes = file([
        described(flat([64, 64], 1), &xml),
        flat([64, 64], 2),
        flat([64, 64], 3),
        flat([32, 32], 4),
    ]);
    let source = open(bytes.clone());
    assert_eq!(
        (roles(&source), greys(&source, 0), greys(&source, 1)),
        (vec![Role::Macro, Role::Scene, Role::Scene], vec![3, 2], vec![3, 2])
    );
    assert_eq!(greys(&with(OpenOptions::new().picture(2), &bytes), 0), [4]);
}

#[test]
fn ventanas_later_tiles_cover_their_overlap() {
    let joint = r#"<TileJointInfo Confidence="9" Direction="RIGHT" OverlapX="8" OverlapY="0"/>"#;
    let xmp = format!(
        r#"<EncodeInfo><SlideStitchInfo><ImageInfo NumRows="1" NumCols="3" Pos-X="0" Pos-Y="0">{joint}</ImageInfo></SlideStitchInfo><AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>"#
    );
    let level = Storage { size: [96, 32], chunk: [32, 32], ..Storage::RGB }
        .page(2, |[x, _, _], _| x.into());
    let label = described(stripped([20, 50], 1), "Label Image")
        .with_bytes(700, r#"<iScan ScanRes="0.25"/>"#);
    let source = open(file([label, described(level, "level=0 mag=40").with_bytes(700, xmp)]));
    assert_eq!(source.info().desc().extent(), Extent::new(80, 32));
    assert_level(&source, 0, 1e-6, |[x, _, _]| {
        let grey = (x + 8 * (x / 24).min(2)) as f32 / 255.0;
        [grey, grey, grey, 1.0]
    });
}

/// A level of NDPI whose blocks of 64 by 8 texels each have a grey of their own.
fn ndpi_level(width: u32, depth: u64, has_table: bool) -> Page {
    // JPEG's header could not say such a width, but the stream is the same as that of a tall picture.
    let (count, mut jpeg) = (width / 64 * 2, Vec::new());
    let texels: Vec<_> =
        (0..count).flat_map(|block| [(block % 50 * 5) as u8 + depth as u8; 64 * 8 * 3]).collect();
    let mut encoder = Encoder::new(&mut jpeg, 100);
    encoder.set_sampling_factor(SamplingFactor::F_1_1);
    encoder.set_restart_interval(8);
    encoder.encode(&texels, 64, 8 * count as u16, ColorType::Rgb).unwrap();
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..][..4].copy_from_slice(
        [16, u16::try_from(width).unwrap_or(0)].map(u16::to_be_bytes).as_flattened(),
    );
    let markers = (2..jpeg.len()).filter(|&end| matches!(jpeg[end - 2..end], [0xff, 0xd0..0xd8]));
    let starts: Vec<_> = [0].into_iter().chain(markers).map(|start| start as u64).collect();
    let page = Storage { size: [width, 16], chunk: [0, 16], compression: 7, ..Storage::RGB }
        .page_of(6, vec![jpeg]);
    let page = page.with(65420, [1]).with(65421, [20]).with(65424, [depth]);
    if has_table { page.with(65426, starts) } else { page }
}

#[test]
fn an_ndpi_level_is_cut_at_its_restart_markers() {
    for (width, has_table) in [(256, true), (256, false), (66_560, true)] {
        // Its pointers have eight bytes, so the directory is followed by zeros.
        let source = open([file([ndpi_level(width, 0, has_table)]), vec![0; 200]].concat());
        assert_eq!(source.info().stored_levels()[0].tile, Some(Extent::new(64, 8)));
        let region = Region::new(width - 200, 0, 200, 16);
        for ([x, y, _], texel) in region.positions().zip(read(&source, 0, region).unwrap()) {
            assert_eq!((texel[1] * 255.0).round() as u32, (y / 8 * (width / 64) + x / 64) % 50 * 5);
        }
    }
}

fn ome(pixels: &str, data: &str) -> String {
    format!(
        r#"<OME UUID="urn:a"><Image><Pixels DimensionOrder="XYZCT" SizeX="64" SizeY="32" {pixels}>{data}</Pixels></Image></OME>"#
    )
}

#[test]
fn ome_planes_are_on_the_pages_and_in_the_files_that_the_xml_names() {
    let data = r#"<TiffData IFD="1"><UUID FileName="old name.tif">urn:a</UUID></TiffData>
        <TiffData FirstZ="1"><UUID FileName="old name.tif">urn:a</UUID></TiffData>"#;
    let data = data.replace(r#"FirstZ="1""#, r#"FirstZ="1" IFD="0""#)
        + r#"<TiffData FirstC="1" PlaneCount="1"><UUID FileName="b.tif">urn:b</UUID></TiffData>"#;
    let bytes = file([
        described(flat([64, 32], 1), &ome(r#"SizeZ="2" SizeC="2""#, &data)),
        flat([64, 32], 2),
    ]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.tif");
    std::fs::write(&path, &bytes).unwrap();
    let alone = miptail::open(&path).unwrap();
    assert!(
        greys(&alone, 0) == [1, 2]
            && alone.metadata().notes.iter().any(|note| note.contains("b.tif is missing"))
    );

    std::fs::write(folder.path().join("b.tif"), file([flat([64, 32], 3)])).unwrap();
    // The last plane was never acquired.
    assert_eq!(greys(&miptail::open(&path).unwrap(), 0), [2, 1, 3, 0]);
    let volume = OpenOptions::new().volume().plane(AxisKind::Channel, 0).open(&path).unwrap();
    assert_eq!((volume.info().desc().shape(), greys(&volume, 1)), (Shape::Volume, vec![2]));
    assert!(open(bytes).metadata().axes.iter().all(|axis| axis.kind == AxisKind::Page));
}

#[test]
fn a_description_that_outlived_its_pages_is_not_followed() {
    for text in
        [ome(r#"SizeZ="5""#, ""), "ImageJ=1.53\nimages=5\nslices=5\n".into(), "<OME <".into()]
    {
        assert_eq!(greys(&open(file([described(flat([64, 32], 7), &text)])), 0), [7], "{text}");
    }
    let stack =
        [described(flat([64, 32], 1), "ImageJ=1.53\nimages=2\nchannels=2\n"), flat([64, 32], 2)];
    assert_eq!(greys(&with(OpenOptions::new().plane(AxisKind::Channel, 1), &file(stack)), 0), [2]);
}
