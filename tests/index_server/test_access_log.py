import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from index_server.http.recorder import FLUSH_SECONDS, Recorder
from index_server.options import Options

REQUEST = {"label": "simple", "method": "GET", "raw_path": b"/x", "client": None, "caller": None}


def test_stopping_keeps_the_lines_that_still_wait_for_a_thread(capsys):
    async def serve_briefly():
        threads = ThreadPoolExecutor(1)
        threads.submit(time.sleep, 3 * FLUSH_SECONDS)
        log = Recorder(Options())
        async with log.running():
            asyncio.get_running_loop().set_default_executor(threads)
            log.record(REQUEST, 200, 0, 0)
            await asyncio.sleep(1.5 * FLUSH_SECONDS)
            log.record(REQUEST, 404, 0, 0)

    asyncio.run(serve_briefly())
    assert [line.split()[5] for line in capsys.readouterr().err.splitlines()] == ["200", "404"]
