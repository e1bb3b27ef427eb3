//! Block-compressed textures, which stay so on a GPU.

use std::panic::catch_unwind;

use miptail::{
    Address, Block, ColorSpace, Format, Lookup, Region, Sampler, SourceInfo, StoredLevel,
    TextureDesc,
};

use crate::reference::Coded;
use crate::rig::{Hooked, Rig, distance, hooked, settle};
use crate::sampling::{compare_by_level, every_texel_reads_back};

pub fn every_kind_of_block_equals_a_dense_texture_and_another_decoder<B: Rig>() {
    use Block::*;
    let linear = [Bc1, Bc1Opaque, Bc2, Bc3, Bc4, Bc4Signed, Bc5, Bc5Signed, Bc6h, Bc6hSigned, Bc7]
        .map(Format::compressed);
    let srgb = [Bc1, Bc7].map(|block| Format::compressed(block).with_color_space(ColorSpace::Srgb));
    let is_wrong = |format: &Format| {
        let descs = [TextureDesc::new(601, 270, *format)];
        catch_unwind(|| every_texel_reads_back::<B>(&descs)).is_err()
            | catch_unwind(|| compare_by_level::<B>(descs, &[Address::Border], 1000)).is_err()
    };
    assert_eq!(linear.into_iter().chain(srgb).filter(is_wrong).collect::<Vec<_>>(), []);
}

pub fn blocks_at_odd_sizes_and_in_layers_are_right_on_every_level<B: Rig>() {
    let sizes = [(2050, 130), (13, 7), (1, 1), (1030, 520)];
    let mut descs = sizes
        .map(|(width, height)| TextureDesc::new(width, height, Format::compressed(Block::Bc7)));
    descs[3] = descs[3].layered(2);
    compare_by_level::<B>(descs, &[Address::Wrap], 2000);
    every_texel_reads_back::<B>(&descs);
}

pub fn blocks_stay_compressed_on_a_gpu_unless_levels_that_matter_are_missing<B: Rig>() {
    let (mut streamer, source) =
        (B::streamer(32), Coded::new(TextureDesc::new(1024, 1024, Format::compressed(Block::Bc7))));
    for stored in [11, 8, 1] {
        let levels =
            (0..stored).map(|level| StoredLevel::new(source.desc.level_extent(level), None));
        let partial = Hooked {
            info: SourceInfo::with_levels(source.desc, levels),
            ..hooked(source, |_, _| Ok(()))
        };
        let id = streamer.add(partial, Sampler::point()).unwrap();
        assert_eq!(
            streamer.desc(id).unwrap().format().block().is_some(),
            B::NAME != "cpu" && stored > 1
        );
        let color = streamer.read(id, 0, Region::new(1021, 2, 1, 1)).unwrap()[0];
        assert!(distance(color, source.color(0, [1021, 2, 0])) < 0.01);
        // Past the last level that there is, samples come from that one.
        let coarsest = settle(
            &mut streamer,
            id,
            &[Lookup::level([0.01; 2], 30.0), Lookup::grad([0.01; 2], [9.0, 0.0], [0.0, 9.0])],
        );
        assert!(
            stored == 1
                || coarsest
                    .iter()
                    .all(|sample| distance(sample.color, source.color(stored - 1, [0; 3])) < 0.01)
        );
    }
}
