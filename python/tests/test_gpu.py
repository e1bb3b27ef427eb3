"""Batches in a GPU's memory, and CuPy's kernels. They run with `pytest --gpu`."""

import importlib
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import miptail
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.gpu
CORNERS = np.random.default_rng(6).integers(0, 1200, (64, 2))
SIZE = (224, 224)
# About a fifth of a second, in the GPU's cycles.
LONG = 400_000_000


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def cupy():
    return importlib.import_module("cupy")


@pytest.fixture
def slide(slide_path):
    return miptail.open(slide_path)


@pytest.fixture
def patches(slide_pixels):
    return np.stack([slide_pixels[y : y + 224, x : x + 224] for x, y in CORNERS])


def test_both_libraries_take_a_batch_with_no_copy(torch, cupy, slide, patches):
    batch = slide.read_regions(CORNERS, 0, SIZE, device="cuda")
    assert (batch.shape, batch.dtype, batch.decoded_on_gpu) == (patches.shape, np.uint8, 64)
    tensor, array = torch.from_dlpack(batch), cupy.from_dlpack(batch)
    del batch
    assert tensor.data_ptr() == array.data.ptr
    assert_array_equal(tensor.cpu().numpy(), patches)
    assert_array_equal(array.get(), patches)


@pytest.mark.parametrize(
    "options", [{"mode": "float"}, {"mode": "rgba"}, {"resize": (50, 40)}, {"fill": 255}]
)
@pytest.mark.parametrize("corners", [[], [(-100, 0), (300, 300), (1900, 1400)]])
def test_the_gpu_gives_what_the_host_does(torch, slide, corners, options):
    batch = slide.read_regions(corners, 0, SIZE, device=torch.device("cuda:0"), **options)
    expected = slide.read_regions(corners, 0, SIZE, **options)
    assert_array_equal(torch.from_dlpack(batch).cpu().numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", ["u2", "i2", "f2", "f4", "f8"])
def test_samples_keep_their_type(cupy, tmp_path, dtype):
    samples = (np.random.default_rng(7).random((128, 128)) * 999).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", samples, tile=(64, 64), compression="zlib")
    batch = miptail.open(tmp_path / "a.tif").read_regions([(9, 30)], 0, (70, 60), device="cuda")
    assert_array_equal(cupy.from_dlpack(batch).get()[0], samples[30:90, 9:79], strict=True)


def test_a_tensor_is_filled_after_the_work_on_its_stream(torch, slide, patches):
    with torch.cuda.stream(torch.cuda.Stream()):
        out = torch.empty(patches.shape, dtype=torch.uint8, device="cuda")
        for _ in range(2):
            torch.cuda._sleep(LONG)
            before = out.fill_(7).clone()
            assert slide.read_regions(CORNERS, 0, SIZE, out=out) is out
            assert (before == 7).all()
            assert_array_equal(out.cpu().numpy(), patches)
    with pytest.raises(TypeError, match="stream"):
        slide.read_regions(
            CORNERS, 0, SIZE, out=slide.read_regions(CORNERS, 0, SIZE, device="cuda")
        )
    for unfit in (out[1:], out.float(), out.transpose(1, 2)):
        with pytest.raises(ValueError, match="contiguous"):
            slide.read_regions(CORNERS, 0, SIZE, out=unfit)


def test_a_cupy_array_is_filled(cupy, slide, patches):
    out = cupy.zeros(patches.shape, np.uint8)
    assert_array_equal(slide.read_regions(CORNERS, 0, SIZE, out=out).get(), patches)


def test_a_dropped_batch_is_not_reused_while_a_kernel_may_read_it(torch, slide, patches):
    miptail.release_device_memory()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(slide.read_regions(CORNERS, 0, SIZE, device="cuda"))
        copy, address = torch.empty_like(tensor), tensor.data_ptr()
        torch.cuda._sleep(5 * LONG)
        copy.copy_(tensor)
        del tensor
    later = [
        torch.from_dlpack(slide.read_regions(CORNERS + 1, 0, SIZE, device="cuda")).data_ptr()
        for _ in range(90)
    ]
    torch.cuda.synchronize()
    assert address in later and len(set(later)) < 35
    assert_array_equal(copy.cpu().numpy(), patches)


def test_memory_is_given_back(torch, slide):
    for _ in range(20):
        slide.read_regions(CORNERS, 0, SIZE, device="cuda")
    before = torch.cuda.mem_get_info()[0]
    miptail.release_device_memory()
    assert torch.cuda.mem_get_info()[0] - before > 192 << 20


def test_threads_read_at_once(torch, slide, patches):
    def read(index):
        return torch.from_dlpack(slide.read_regions(CORNERS[index::8], 0, SIZE, device="cuda"))

    with ThreadPoolExecutor(4) as pool:
        for index, tensor in enumerate(pool.map(read, range(8))):
            assert_array_equal(tensor.cpu().numpy(), patches[index::8])


def refuse_the_gpu_but_read_on_the_host(slide, patches):
    with pytest.raises(miptail.GpuError, match="spawn"):
        slide.read_regions(CORNERS, 0, SIZE, device="cuda:0")
    assert_array_equal(slide.read_regions(CORNERS, 0, SIZE), patches)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_why_it_has_no_gpu(slide, patches):
    slide.read_regions(CORNERS, 0, SIZE, device="cuda")
    context = multiprocessing.get_context("fork")
    child = context.Process(target=refuse_the_gpu_but_read_on_the_host, args=(slide, patches))
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("has_own_stream", [False, True])
@pytest.mark.parametrize("backend", ["atlas", "sparse"])
def test_a_raw_kernel_samples_within_a_frame(cupy, slide, slide_pixels, backend, has_own_stream):
    source = """
    extern "C" __global__ void copy(miptail::Textures textures, miptail::TextureId id, float4* out) {
        const float2 uv = {(700.5f + threadIdx.x) / 2000, (500.5f + blockIdx.x) / 1500};
        out[blockIdx.x * blockDim.x + threadIdx.x] = miptail::sample_level(textures, id, uv, 0.0f);
    }"""
    kernel = cupy.RawKernel(miptail.HEADER + source, "copy", options=("--std=c++17",))
    stream = cupy.cuda.Stream(non_blocking=True) if has_own_stream else cupy.cuda.Stream.null
    with miptail.Streamer(backend) as streamer, stream:
        texture = streamer.add(slide, filter="point", raw=True)
        out = cupy.zeros((200, 300, 4), np.float32)
        for _ in range(2):
            with streamer.frame() as frame:
                kernel((200,), (300,), (frame.textures, texture, out))
                with pytest.raises(RuntimeError, match="frame"):
                    streamer.wait()
            assert streamer.wait(60) == "resident"
        with pytest.raises(RuntimeError, match="finished"):
            _ = frame.textures
        assert_allclose(out.get()[..., :3] * 255, slide_pixels[500:700, 700:1000], atol=1e-3)
