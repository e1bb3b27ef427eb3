"""Pickling, forking, threads and signals."""

import multiprocessing
import os
import pickle
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import miptail
import pytest
import tifffile
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Patches:
    """A dataset, as PyTorch takes one."""

    def __init__(self, slide):
        self.slide = slide

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.slide.read_region((100 * index, 90 * index), 0, (64, 64))


def check_patches(patches, pixels):
    assert len(patches) == 12
    for index, patch in enumerate(patches):
        assert_array_equal(patch, pixels[90 * index :, 100 * index :][:64, :64])


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_another_process_reads_what_this_one_opened(
    server, slide_path, slide_pixels, method, is_remote
):
    dataset = Patches(miptail.open(f"{server.url}/slide.svs" if is_remote else slide_path))
    check_patches([dataset[index] for index in range(12)], slide_pixels)
    context = multiprocessing.get_context(method)
    child = context.Process(target=check_dataset, args=(dataset, slide_pixels))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    check_dataset(dataset, slide_pixels)


def check_dataset(dataset, pixels):
    check_patches([dataset[index] for index in range(12)], pixels)


def test_a_child_reads_the_tile_that_its_parent_was_reading_at_the_fork(
    server, slide_path, slide_pixels
):
    slide = miptail.open(f"{server.url}/slide.svs")
    server.may_answer.clear()
    server.was_asked.clear()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(check_dataset, Patches(slide), slide_pixels)
        assert server.was_asked.wait(60)
        child = multiprocessing.get_context("fork").Process(
            target=check_dataset, args=(Patches(slide), slide_pixels)
        )
        child.start()
        server.may_answer.set()
        child.join(60)
        pending.result()
    assert child.exitcode == 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loader_has_workers(slide_path, slide_pixels, method):
    torch = pytest.importorskip("torch")
    dataset = Patches(miptail.open(slide_path))
    dataset[0]
    loader = torch.utils.data.DataLoader(dataset, 4, num_workers=2, multiprocessing_context=method)
    check_patches(torch.cat(list(loader)).numpy(), slide_pixels)


def test_a_pickle_keeps_its_choices_and_finds_its_file_from_another_folder(
    monkeypatch, tmp_path, stack
):
    path, samples = stack
    monkeypatch.chdir(path.parent)
    pickled = pickle.dumps(miptail.open(path.name, planes={"time": 1}).levels[0])
    monkeypatch.chdir(tmp_path)
    assert_array_equal(pickle.loads(pickled), samples[1])


def test_a_pickle_refuses_a_file_that_has_changed(tmp_path, slide_pixels):
    tifffile.imwrite(tmp_path / "a.tif", slide_pixels[:9])
    pickled = pickle.dumps(miptail.open(tmp_path / "a.tif"))
    tifffile.imwrite(tmp_path / "a.tif", slide_pixels[9:18])
    os.utime(tmp_path / "a.tif", (0, 0))
    with pytest.raises(miptail.FileError, match="changed") as raised:
        pickle.loads(pickled).levels[0][0]
    assert type(pickle.loads(pickle.dumps(raised.value))) is miptail.FileError


def test_threads_share_an_image(slide_path, slide_pixels):
    with ThreadPoolExecutor(4) as pool:
        check_patches(
            list(pool.map(Patches(miptail.open(slide_path)).__getitem__, range(12))), slide_pixels
        )


@pytest.fixture
def terminal():
    """A shell has a program that it starts in the background ignore Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def press_ctrl_c(server):
    if server.was_asked.wait(60):
        os.kill(os.getpid(), signal.SIGINT)


def test_ctrl_c_ends_a_read_that_waits_for_a_server(terminal, server, slide_path, slide_pixels):
    """The server is a thread of this process, so this also needs the GIL to be released."""
    address = f"{server.url}/slide.svs"
    slide = miptail.open(address)

    for call in [lambda: slide.levels[0][...], lambda: miptail.open(address)]:
        server.may_answer.clear()
        server.was_asked.clear()
        threading.Thread(target=press_ctrl_c, args=[server]).start()
        with pytest.raises(KeyboardInterrupt):
            call()
        server.may_answer.set()
        assert_array_equal(slide.levels[0], slide_pixels)


def test_ctrl_c_ends_a_bake_that_waits_for_a_server(terminal, server, slide_path, tmp_path):
    server.may_answer.clear()
    threading.Thread(target=press_ctrl_c, args=[server]).start()
    with pytest.raises(KeyboardInterrupt):
        miptail.bake(f"{server.url}/slide.svs", tmp_path / "out.tif")
    assert not (tmp_path / "out.tif").exists()


def test_a_dataset_can_have_more_slides_than_the_process_has_descriptors(slide_path, slide_pixels):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 150, limits[1]))
    try:
        slides = [miptail.open(slide_path, cache_bytes=0) for _ in range(210)]
        for slide in slides + slides[:2]:
            assert_array_equal(slide.read_region((0, 0), 0, (1, 1)), slide_pixels[:1, :1])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
