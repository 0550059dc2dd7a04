"""Small files in scanners' formats, for which no library has a writer."""

import struct

import imagecodecs
import numpy as np
import tifffile

APERIO = "Aperio Image Library v1\n768x768 (256x256) JPEG/RGB Q=90|AppMag = 20|MPP = 0.4990"


def write_svs(path, image, levels=(4,), **marks):
    with tifffile.TiffWriter(path) as file:
        how = {"compression": "jpeg", "metadata": None, "photometric": "rgb", "description": APERIO}
        file.write(image, tile=(256, 256), **how)
        file.write(image[::8, ::8], **how)
        for step in levels:
            file.write(image[::step, ::step], tile=(128, 128), **how, **marks)
    return path


def write_scn(path, image, origin, canvas, **how):
    """A Leica slide at 0.5 µm per pixel, whose scanned area starts at `origin` on a larger canvas."""

    def part(name, shape, view, corner, page):
        size = f'sizeX="{shape[1]}" sizeY="{shape[0]}"'
        return (
            f'<image name="{name}"><pixels {size}><dimension {size} r="0" ifd="{page}"/></pixels><view '
            f'sizeX="{500 * view[1]}" sizeY="{500 * view[0]}" offsetX="{500 * corner[1]}" offsetY="{500 * corner[0]}"/>'
            "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
            "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
            "</illuminationSettings></scanSettings></image>"
        )

    about = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{500 * canvas[1]}" sizeY="{500 * canvas[0]}">{part("macro", (64, 64), canvas, (0, 0), 0)}'
        f"{part('main', image.shape, image.shape, origin, 1)}</collection></scn>"
    )
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        file.write(image[:64, :64], tile=(64, 64), description=about, metadata=None)
        file.write(image, tile=(64, 64), metadata=None, resolution=(2e4, 2e4), resolutionunit="CENTIMETER", **how)
    return path


def write_czi(path, fields, jpeg_xr=False, bits=8):
    """A mosaic at 0.5 µm per pixel, of (RGB pixels, top, left, scene, step) fields. A step above 1 makes a level.

    Such a field is cut off where the finest ones end, as in ZEN.
    """
    bottom, right = np.max([np.add(one[0].shape[:2], one[1:3]) for one in fields if one[4] == 1], axis=0)

    def segment(name, content):
        content += bytes(-len(content) % 32)
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    position, blocks, entries = 544, [], []
    for number, (pixels, top, left, scene, step) in enumerate(fields):
        rows, cols = pixels.shape[:2]
        height, width = min(rows * step, bottom - top), min(cols * step, right - left)
        axes = [(b"X", left, width, cols), (b"Y", top, height, rows), (b"C", 0, 1, 1), (b"S", scene, 1, 1)]
        axes += [(b"M", number, 1, 1)] * (step == 1)
        kind = 3 if pixels.dtype == np.uint8 else 4
        entry = struct.pack("<2siqiiB5xi", b"DV", kind, position, 0, 4 * jpeg_xr, 2 * (step > 1), len(axes))
        entry += b"".join(struct.pack("<4siifi", name, start, size, 0, stored) for name, start, size, stored in axes)
        data = imagecodecs.jpegxr_encode(np.ascontiguousarray(pixels)) if jpeg_xr else pixels[..., ::-1].tobytes()
        head = (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0")
        blocks.append(segment(b"ZISRAWSUBBLOCK", head + data))
        entries.append(entry)
        position += len(blocks[-1])
    sizes = "".join(f'<Distance Id="{axis}"><Value>5e-07</Value></Distance>' for axis in "XY")
    about = (
        f"<ImageDocument><Metadata><Information><Image><ComponentBitCount>{bits}</ComponentBitCount></Image>"
        f"</Information><Scaling><Items>{sizes}</Items></Scaling></Metadata></ImageDocument>"
    ).encode()
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    header = struct.pack("<iiii32xiqqiq", 1, 0, 0, 0, 0, position, position + len(directory), 0, 0).ljust(512, b"\0")
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(about), 0) + about)
    path.write_bytes(segment(b"ZISRAWFILE", header) + b"".join(blocks) + directory + metadata)
    return path


def with_olympus_size(path, image, mpp):
    """A camera's TIFF at 72 dpi, whose pixel size is in Olympus' own tag."""
    tifffile.imwrite(path, image, resolution=(72, 72), metadata=None, extratags=[(33560, "I", 1, 8, True)])
    start = path.stat().st_size
    with path.open("ab") as file:
        file.write(struct.pack("<4s6x5h6x32sHhhI", b"SIS0", 0, 0, 1, 0, 100, b"", 1, 1, 1, start + 68))
        file.write(struct.pack("<10xhdd84x", -6, mpp, mpp))
    with tifffile.TiffFile(path) as file:
        entry = file.pages[0].tags[33560].offset
    with path.open("r+b") as file:
        file.seek(entry + 8)
        file.write(struct.pack("<I", start))
    return path


def retagged(path, **tags):
    with tifffile.TiffFile(path, mode="r+b") as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value)
    return path
