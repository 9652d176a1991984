"""python jobs.py NAME SEED: an everyday job, on data made from the seed.

Each job prepares its input and returns its main step, which alone is timed. All use one thread.
"""

import io
import json
import os
import random
import sys
import time
import zlib

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
JOBS = {}


def job(*requirements):
    def register(function):
        JOBS[function.__name__.replace("_", "-")] = function, requirements
        return function

    return register


def photograph(seed, size=(1600, 1200)):
    """Smooth shapes with fine grain, which is roughly what a camera gives."""
    from PIL import Image

    noise = random.Random(seed)
    shapes = Image.frombytes("RGB", (40, 30), noise.randbytes(3600)).resize(size, Image.BILINEAR)
    grain = Image.frombytes("RGB", size, noise.randbytes(3 * size[0] * size[1]))
    return Image.blend(shapes, grain, 0.08)


def clusters(seed, rows, columns, classes=8):
    import numpy as np

    generator = np.random.default_rng(seed)
    labels = generator.integers(classes, size=rows)
    centres = generator.normal(size=(classes, columns)) * 3 / columns**0.5
    return centres[labels] + generator.normal(size=(rows, columns)), labels


@job("pillow")
def resize_and_filter(seed):
    from PIL import Image, ImageFilter

    picture = photograph(seed)

    def step():
        checksum = 0
        for width in (1400, 1200, 1024, 800, 640):
            small = picture.resize((width, width * 3 // 4), Image.LANCZOS)
            small = small.filter(ImageFilter.GaussianBlur(2)).filter(ImageFilter.SHARPEN)
            checksum = zlib.crc32(small.tobytes(), checksum)
        return checksum

    return step


@job("pillow")
def thumbnails(seed):
    from PIL import Image

    photograph(seed).save(upload := io.BytesIO(), "JPEG", quality=90)

    def step():
        checksum = 0
        for size in (1280, 1024, 800, 640, 480, 320) * 2:
            picture = Image.open(upload)
            picture.thumbnail((size, size), Image.LANCZOS)
            picture.save(saved := io.BytesIO(), "JPEG", quality=85)
            checksum = zlib.crc32(saved.getvalue(), checksum)
        return checksum

    return step


@job("pillow")
def watermarks(seed):
    from PIL import Image, ImageEnhance

    picture, logo = photograph(seed), Image.radial_gradient("L").resize((1600, 1200))
    mark = Image.merge("RGBA", [logo] * 4)

    def step():
        checksum = 0
        for number in range(8):
            graded = ImageEnhance.Contrast(picture).enhance(1.05 + number / 50)
            graded = ImageEnhance.Color(graded).enhance(0.9)
            marked = Image.alpha_composite(graded.convert("RGBA"), mark).convert("RGB")
            checksum = zlib.crc32(marked.reduce(4).tobytes(), checksum)
        return checksum

    return step


@job("scikit-learn")
def manhattan_neighbours(seed):
    from sklearn.neighbors import NearestNeighbors

    points, _ = clusters(seed, 5000, 256)
    search = NearestNeighbors(n_neighbors=10, metric="manhattan").fit(points)
    return lambda: int(search.kneighbors(points[:600], return_distance=False).sum())


@job("scikit-learn")
def density_clusters(seed):
    from sklearn.cluster import DBSCAN

    points, _ = clusters(seed, 3000, 64)
    return lambda: int(DBSCAN(eps=8.6, algorithm="ball_tree").fit(points).labels_.sum())


@job("scikit-learn")
def random_forest(seed):
    from sklearn.ensemble import RandomForestClassifier

    points, labels = clusters(seed, 6000, 30)
    forest = RandomForestClassifier(15, random_state=0)
    return lambda: int(forest.fit(points, labels).predict(points).sum())


@job("scipy")
def pairwise_distances(seed):
    from scipy.spatial.distance import cdist

    points, _ = clusters(seed, 1200, 256)
    metrics = ("cosine", "cityblock", "sqeuclidean")
    return lambda: [float(cdist(points, points, metric).mean()) for metric in metrics]


@job("scipy")
def image_filters(seed):
    from scipy import ndimage

    scan, _ = clusters(seed, 1500, 1500)

    def step():
        edges = ndimage.sobel(ndimage.gaussian_filter(scan, 4))
        return [float(ndimage.zoom(edges, 0.8).std()), ndimage.label(edges > 0.05)[1]]

    return step


def sales(seed, rows):
    import numpy as np
    import pandas as pd

    generator = np.random.default_rng(seed)
    shops, items = generator.integers(300, size=rows), generator.integers(2000, size=rows)
    return pd.DataFrame({"shop": shops, "item": items, "price": generator.gamma(2, 9, rows)})


@job("pandas")
def sales_report(seed):
    table = sales(seed, 1_500_000)

    def step():
        totals = table.groupby("item")["price"].agg(["sum", "mean", "std", "median"])
        trend = table["price"].rolling(50).agg(["mean", "std", "max"])
        return [float(totals.to_numpy().sum()), float(trend.sum().sum())]

    return step


@job("pandas")
def read_csv(seed):
    import pandas as pd

    text = sales(seed, 20_000).to_csv(index=False, header=False).encode() * 120
    return lambda: float(pd.read_csv(io.BytesIO(text), header=None).sum().sum())


@job("lightgbm")
def boosting(seed):
    import lightgbm

    points, labels = clusters(seed, 30_000, 40, classes=2)
    options = {"objective": "binary", "num_threads": 1, "verbose": -1, "force_col_wise": True}

    def step():
        model = lightgbm.train(options, lightgbm.Dataset(points, labels), 40)
        return float(model.predict(points[:2000]).sum())

    return step


@job("gensim")
def word_vectors(seed):
    from gensim.models import Word2Vec

    words, noise = [f"w{number}" for number in range(3000)], random.Random(seed)
    weights = [1 / rank for rank in range(1, 3001)]
    sentences = [noise.choices(words, weights, k=500) for _ in range(300)]
    return lambda: float(Word2Vec(sentences, workers=1, epochs=4, seed=1).wv.vectors.std())


@job("lxml")
def parse_feeds(seed):
    from lxml import etree

    noise = random.Random(seed)
    entry = '<entry id="{}"><title>News of the day</title><score>{}</score></entry>'
    entries = (entry.format(number, noise.randrange(100)) for number in range(20_000))
    feed = f"<feed>{''.join(entries)}</feed>".encode()
    return lambda: sum(etree.fromstring(feed).xpath("count(//entry[score>90])") for _ in range(12))


@job("shapely")
def service_areas(seed):
    import shapely

    places, _ = clusters(seed, 6000, 2)
    return lambda: shapely.union_all(shapely.buffer(shapely.points(places), 0.05)).area


if __name__ == "__main__":
    main_step = JOBS[sys.argv[1]][0](int(sys.argv[2]))
    started = time.process_time()
    result = main_step()
    print(json.dumps({"result": result, "seconds": time.process_time() - started}))
