import json
import subprocess
import sys

SCRIPT = """
import logging
from app.logs import configure_logs

configure_logs("info")
logging.getLogger("asyncio").info("Nothing much")
logging.getLogger("asyncio").error("A task failed", exc_info=ValueError("a cell"))
"""


def test_a_librarys_error_is_one_json_line_that_quotes_no_cell():
    log = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stderr
    line = json.loads(log)
    assert (line["message"], line["error"]) == ("A task failed", "ValueError")
    assert "a cell" not in log
