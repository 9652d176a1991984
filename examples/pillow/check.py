"""Fails unless Pillow has all the modules of its stock wheel, and reads back what it writes."""

import io

from PIL import Image, features

for name in ("freetype2", "littlecms2", "xcb"):
    assert features.check(name), f"built without {name}"

picture = Image.radial_gradient("L").convert("RGB").resize((64, 64))
for kind in ("AVIF", "JPEG", "JPEG2000", "PNG", "TIFF", "WEBP"):
    file = io.BytesIO()
    picture.save(file, kind, compression="tiff_lzw")
    assert abs(Image.open(file).getpixel((0, 0))[0] - picture.getpixel((0, 0))[0]) < 32, kind
