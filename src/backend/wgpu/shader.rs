//! Puts the WGSL module together, and describes its bindings.

use super::formats::Coding;
use super::{FIRST_SLAB_BINDING, PAGES_ACROSS, PAGES_DOWN, SLAB_BLOCKS, tables};
use crate::backend::record;
use crate::texture::BLOCK_PAGES;

const SHARED: &str = concat!(
    include_str!("shaders/tables.wgsl"),
    "\n",
    include_str!("shaders/texels.wgsl"),
    "\n",
    include_str!("shaders/windows.wgsl"),
    "\n",
    include_str!("shaders/cones.wgsl"),
);
const SAMPLING: &str =
    concat!(include_str!("shaders/sampling.wgsl"), "\n", include_str!("shaders/filters.wgsl"));

pub(super) fn source(group: u32, slabs: u32) -> String {
    let own = [
        ("GROUP", group),
        ("SEEN_WORDS", tables::SEEN_WORDS),
        ("PAGES_ACROSS", PAGES_ACROSS),
        ("PAGES_DOWN", PAGES_DOWN),
        ("CODING_NATIVE", Coding::Native as u32),
        ("CODING_GREY_SRGB", Coding::GreySrgb as u32),
        ("CODING_RAW_SRGB", Coding::RawSrgb as u32),
        ("CODING_UNORM16_BYTES", Coding::Unorm16Bytes as u32),
    ];
    let constants = record::constants().chain(own.map(|(name, value)| (name.into(), value)));
    let constants = constants.map(|(name, value)| format!("const MIPTAIL_{name} = {value}u;\n"));
    let bindings = (0..slabs).map(|slab| {
        let binding = FIRST_SLAB_BINDING + slab;
        format!(
            "@group({group}) @binding({binding}) var miptail_slab_{slab}: texture_2d_array<f32>;\n"
        )
    });
    let readers = [
        slab_reader(
            slabs,
            "filter_in_slab",
            "vec2f",
            "textureSampleLevel",
            "miptail_bilinear, at, layer, 0.0",
        ),
        slab_reader(slabs, "load_from_slab", "vec2u", "textureLoad", "at, layer, 0"),
    ];
    let written =
        [SHARED.into(), SAMPLING.into(), quiet_sampling()].map(|text| format!("\n{text}"));
    constants.chain(bindings).chain(readers).chain(written).collect()
}

/// A function that calls `builtin` on a page's slab. Without an optional feature, WGSL has no arrays of
/// textures.
fn slab_reader(slabs: u32, name: &str, place: &str, builtin: &str, arguments: &str) -> String {
    let case = |slab| {
        let label = if slab == 0 { "default".into() } else { format!("case {slab}u") };
        format!("        {label} {{ return {builtin}(miptail_slab_{slab}, {arguments}); }}\n")
    };
    let cases: String = (0..slabs).map(case).collect();
    let [block_bits, layer_bits] = [BLOCK_PAGES, SLAB_BLOCKS].map(u32::ilog2);
    let slab_at = block_bits + layer_bits;
    format!(
        "\nfn miptail_{name}(page: u32, at: {place}) -> vec4f {{\n    \
         let layer = extractBits(page, {block_bits}u, {layer_bits}u);\n    \
         switch extractBits(page, {slab_at}u, MIPTAIL_LOT_AT - {slab_at}u) {{\n{cases}    }}\n}}\n"
    )
}

/// The sampling functions again, without their reports. A fragment shader keeps its early depth test
/// only if no function that it calls has a write in it.
fn quiet_sampling() -> String {
    let defined =
        SAMPLING.lines().filter_map(|line| line.strip_prefix("fn miptail_")?.split_once('('));
    let code = SAMPLING.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = code.flat_map(|line| [line, "\n"]).collect::<String>();
    defined
        .map(|parts| parts.0)
        .chain(["has_reported", "note_use", "note_miss"])
        .fold(code, |code, name| {
            code.replace(&format!("miptail_{name}("), &format!("miptail_quiet_{name}("))
        })
}

fn buffer_type(ty: wgpu::BufferBindingType) -> wgpu::BindingType {
    wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None }
}

/// A layout that starts with a uniform buffer, one that is read and one that is written.
pub(super) fn layout_with_buffers(
    device: &wgpu::Device,
    label: &str,
    rest: impl IntoIterator<Item = wgpu::BindingType>,
) -> wgpu::BindGroupLayout {
    use wgpu::BufferBindingType::{Storage, Uniform};
    let buffers =
        [Uniform, Storage { read_only: true }, Storage { read_only: false }].map(buffer_type);
    let visibility = wgpu::ShaderStages::FRAGMENT | wgpu::ShaderStages::COMPUTE;
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry { binding, visibility, ty, count: None };
    let entries: Vec<_> = (0..).zip(buffers.into_iter().chain(rest)).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: Some(label),
        entries: &entries,
    })
}

pub(super) fn bind_group_layout(device: &wgpu::Device, slabs: u32) -> wgpu::BindGroupLayout {
    let sampler = wgpu::BindingType::Sampler(wgpu::SamplerBindingType::Filtering);
    let slab = wgpu::BindingType::Texture {
        sample_type: wgpu::TextureSampleType::Float { filterable: true },
        view_dimension: wgpu::TextureViewDimension::D2Array,
        multisampled: false,
    };
    layout_with_buffers(device, "miptail", [sampler].into_iter().chain((0..slabs).map(|_| slab)))
}

/// Binds resources in order.
pub(super) fn bind_group<'a>(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
) -> wgpu::BindGroup {
    let entry = |(binding, resource)| wgpu::BindGroupEntry { binding, resource };
    let entries: Vec<_> = (0..).zip(resources).map(entry).collect();
    device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: Some("miptail"),
        layout,
        entries: &entries,
    })
}
