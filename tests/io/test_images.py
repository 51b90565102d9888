import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import shapetape as st

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 4), np.uint8)
DEEP = np.random.default_rng(1).integers(0, 65536, (4, 5, 4)).astype(np.uint16)


def planes(pixels):
    return np.atleast_3d(np.asarray(pixels)).transpose(2, 0, 1).tolist()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def deep_png(pixels, claimed=None):
    """Pillow writes no colour of 16 bits. Each row is stored as its difference from the pixel before."""
    height, width, channels = pixels.shape
    data = pixels.astype(">u2").view(np.uint8)
    rows = b"".join(b"\1" + row.tobytes() for row in np.diff(data, axis=1, prepend=np.uint8(0)))
    header = struct.pack(">IIBBBBB", *(claimed or (width, height)), 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def deep_tiff(pixels, order, deflate):
    height, width, channels = pixels.shape
    data = pixels.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122, 277: channels}
    tags |= {278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + data


@pytest.mark.parametrize(
    ("mode", "suffix", "seen_as"),
    [
        *[(mode, ".png", mode) for mode in ("L", "LA", "RGB", "RGBA")],
        *[("1", suffix, "L") for suffix in (".png", ".pbm", ".tif", ".bmp")],
        *[("P", suffix, "RGB") for suffix in (".png", ".gif", ".bmp", ".tif")],
        *[(mode, ".TIFF", "RGB") for mode in ("CMYK", "LAB")],
        *[(mode, ".jpg", "RGB") for mode in ("CMYK", "YCbCr")],
        ("PA", ".tif", "RGBA"),
        ("RGB", ".webp", "RGB"),
    ],
)
def test_pillows_modes(tmp_path, mode, suffix, seen_as):
    path = tmp_path / f"x{suffix}"
    Image.fromarray(PIXELS if mode.endswith("A") else PIXELS[..., :3]).convert(mode).save(path)
    x = st.load(path)
    with Image.open(path) as image:
        assert x.dtype == "uint8" and x.tolist() == planes(image.convert(seen_as))


@pytest.mark.parametrize(("mode", "key"), [("P", 0), ("L", 0), ("RGB", (0, 0, 0)), ("I;16", 0)])
def test_a_transparent_colour_becomes_alpha(tmp_path, mode, key):
    Image.fromarray(np.uint8([[0, 255]])).convert(mode).save(tmp_path / "x.png", transparency=key)
    assert st.load(tmp_path / "x.png")[-1].tolist() == [[0, 65535 if mode == "I;16" else 255]]
    assert len(st.load(tmp_path / "x.png")) in (2, 4)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".jpg"])
def test_a_photograph_is_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(PIXELS[..., :3])
    image.save(tmp_path / f"turned{suffix}", exif=exif)
    image.save(tmp_path / f"plain{suffix}")
    expected = np.rot90(st.load(tmp_path / f"plain{suffix}").data, -1, (1, 2))
    assert st.load(tmp_path / f"turned{suffix}").tolist() == expected.tolist()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_sixteen_bits(tmp_path, channels):
    (tmp_path / "x.png").write_bytes(deep_png(DEEP[..., :channels]))
    x = st.load(tmp_path / "x.png")
    assert x.dtype == "int32" and x.tolist() == planes(DEEP[..., :channels])


@pytest.mark.parametrize("maximum", [1, 15, 255, 1023, 4095, 65535])
@pytest.mark.parametrize("magic", [2, 3, 5, 6])
def test_pgm_and_ppm_keep_their_values_whatever_their_maximum(tmp_path, magic, maximum):
    pixels = DEEP[..., : 3 if magic in (3, 6) else 1] & maximum
    text = ("# a comment\r\n" + " ".join(map(str, pixels.flat))).encode()
    raster = text if magic < 4 else pixels.astype(">u2" if maximum > 255 else "u1").tobytes()
    (tmp_path / "x.pgm").write_bytes(b"P%d\n# camera\n5 4\n%d\n" % (magic, maximum) + raster)
    x = st.load(tmp_path / "x.pgm")
    assert x.dtype == ("int32" if maximum > 255 else "uint8") and x.tolist() == planes(pixels)


@pytest.mark.parametrize(
    ("suffix", "options"), [(".png", {"transparency": 0}), (".gif", {}), (".bmp", {}), (".tif", {})]
)
@pytest.mark.parametrize("colours", [[0, 0, 0, 128, 0, 0, 0, 128, 0], [0, 0, 0, 255, 255, 255]])
def test_a_palette_image_gives_its_indices_if_asked(tmp_path, suffix, options, colours):
    labels, path = PIXELS[..., 0] % (len(colours) // 3), tmp_path / f"labels{suffix}"
    image = Image.fromarray(labels)
    image.putpalette(colours)
    (image.convert("1") if suffix == ".bmp" and len(colours) == 6 else image).save(path, **options)
    assert st.load(path, palette=False).tolist() == planes(labels)
    assert st.Index3D.load(path, palette=False).dtype == "uint8"
    assert st.load(path)[0].max() == max(colours)


def test_an_image_without_a_palette_loads_as_ever(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "x.png")
    assert st.load(tmp_path / "x.png", palette=False).tolist() == planes(PIXELS)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
def test_tiff_keeps_sixteen_bits(tmp_path, order, deflate):
    (tmp_path / "x.tif").write_bytes(deep_tiff(DEEP[..., :3], order, deflate))
    assert st.load(tmp_path / "x.tif").tolist() == planes(DEEP[..., :3])


@pytest.mark.parametrize(
    ("suffix", "pixels"),
    [
        *[(".png", PIXELS[..., :channels]) for channels in (1, 2, 3, 4)],
        *[(suffix, PIXELS[..., :3]) for suffix in (".bmp", ".ppm", ".tiff")],
        *[(suffix, DEEP[..., :1].astype(np.int32)) for suffix in (".png", ".tif")],
        (".webp", PIXELS),
        (".tif", np.float32(PIXELS[..., :1] / 7)),
    ],
)
def test_ours_load_in_pillow(tmp_path, suffix, pixels):
    path = tmp_path / f"x{suffix}"
    x = st.from_dlpack(pixels.transpose(2, 0, 1))
    x.save(path)
    with Image.open(path) as image:
        assert planes(image) == x.tolist() == st.load(path).tolist()
    assert st.load(path).dtype == x.dtype


@pytest.mark.parametrize(
    ("x", "name", "cause"),
    [
        (st.ones(3, 2, 2), "x.png", "uint8"),
        (st.full((3, 2, 2), 256), "x.png", "0 to 255"),
        (st.ones(8, 8, 3, dtype="uint8"), "x.png", "channels, height, width"),
        (st.ones(4, 2, 2, dtype="uint8"), "x.jpg", "RGBA"),
    ],
)
def test_images_that_cannot_be_saved(tmp_path, x, name, cause):
    with pytest.raises(ValueError, match=cause):
        x.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_images_that_cannot_be_loaded(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(PIXELS)])
    (tmp_path / "b.png").write_bytes(deep_png(DEEP)[:-60])
    (tmp_path / "c.png").write_bytes(deep_png(DEEP, claimed=(10**5, 10**5)))
    (tmp_path / "d.png").write_bytes(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n")
    (tmp_path / "e.ppm").write_bytes(b"P6 1 1 65535 " + bytes(5))
    (tmp_path / "f.pgm").write_bytes(b"P5 1 1 15 \x10")
    (tmp_path / "g.pgm").write_bytes(b"P2 2 1 15 3 -1")
    causes = [
        "several frames",
        "truncated",
        "exceeds limit",
        "not an image",
        "truncated",
        "0 to 15",
        "0 to 15",
    ]
    for path, cause in zip(sorted(tmp_path.iterdir()), causes):
        with pytest.raises(ValueError, match=f"{path.name}.*{cause}"):
            st.load(path)
