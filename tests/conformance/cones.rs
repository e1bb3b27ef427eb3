//! Ray cones, against the rays around their rims.

use fastrand::Rng;
use miptail::RayCone;
use miptail::cudarc::driver::{LaunchConfig, PushKernelArg};

use crate::rig::{kernel, stream};

/// A cone that is 0.01 wide meets a triangle. It is laid out as in `kernels.cu`.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Hit {
    pub uvs: [[f32; 2]; 3],
    pub direction: [f32; 3],
    pub corners: [[f32; 3]; 3],
}

pub const HIT: Hit = Hit {
    uvs: [[0.1, 0.2], [0.9, 0.3], [0.4, 1.5]],
    direction: [0.5, -1.0, 3.0],
    corners: [[0.0, 0.0, 1.0], [2.0, 0.2, 0.0], [0.5, 0.0, 4.0]],
};

impl Hit {
    pub fn gradients(&self) -> [[f32; 2]; 2] {
        let cone = RayCone::new(0.002, 0.001).scattered(0.001).advanced(4.0);
        cone.gradients_on_triangle(self.direction, self.corners, self.uvs)
    }
}

fn hits() -> Vec<Hit> {
    let mut rng = Rng::with_seed(12);
    let mut jog =
        |values: &mut [f32]| values.iter_mut().for_each(|value| *value += 0.3 * (rng.f32() - 0.5));
    let mut hits = vec![HIT; 255];
    hits.iter_mut().for_each(|hit| jog(bytemuck::cast_slice_mut(std::slice::from_mut(hit))));
    let corners = [[0.0; 3], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]];
    hits.push(Hit { direction: [0.0, 0.0, -2.0], corners, ..HIT });
    hits
}

#[test]
fn the_footprint_is_where_the_rim_of_the_cone_meets_the_surface() {
    for hit @ Hit { uvs, direction, corners } in hits() {
        let ([ddx, ddy], length) = (hit.gradients(), |v: [f32; 3]| v[0].hypot(v[1]).hypot(v[2]));
        let [p, q] = [1, 2].map(|corner| [0, 1].map(|i| uvs[corner][i] - uvs[0][i]));
        for angle in (0..8u8).map(f32::from) {
            let [u, v] = [0, 1].map(|i| ddx[i] * angle.cos() + ddy[i] * angle.sin());
            let [b, c] = [u * q[1] - v * q[0], v * p[0] - u * p[1]]
                .map(|area| area / (p[0] * q[1] - p[1] * q[0]));
            let offset = [0, 1, 2]
                .map(|i| b * (corners[1][i] - corners[0][i]) + c * (corners[2][i] - corners[0][i]));
            let along =
                (0..3).map(|i| offset[i] * direction[i]).sum::<f32>() / length(direction).powi(2);
            let from_axis = length([0, 1, 2].map(|i| offset[i] - along * direction[i]));
            assert!((from_axis - 0.01).abs() < 1e-5, "{from_axis}: {hit:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_get_the_same_footprints() {
    let (stream, hits) = (stream(), hits());
    let input = stream.clone_htod(bytemuck::cast_slice::<_, f32>(&hits)).unwrap();
    let (mut output, kernel) =
        (stream.alloc_zeros::<f32>(4 * 256).unwrap(), kernel(&stream, "footprints"));
    let grid = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: these are the kernel's arguments, and each thread has a hit and four floats.
    unsafe { stream.launch_builder(&kernel).arg(&input).arg(&mut output).launch(grid) }.unwrap();
    let output = stream.clone_dtoh(&output).unwrap();
    stream.synchronize().unwrap();
    let expected = hits.iter().flat_map(Hit::gradients).flatten();
    assert!(output.iter().zip(expected).all(|(ours, expected)| (ours - expected).abs() < 1e-5));
}
