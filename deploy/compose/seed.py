"""Make the bucket `demo`, and put the demo's synthetic downloads in it."""

from pathlib import Path
from tempfile import TemporaryDirectory

import s3fs

from tilepipe.cli.demo import write_demo

s3 = s3fs.S3FileSystem()
s3.makedirs("demo", exist_ok=True)
with TemporaryDirectory() as folder:
    write_demo(Path(folder))
    for download in Path(folder).glob("downloads/*.zip"):
        # A new upload would count as a changed source.
        if not s3.exists(key := f"demo/downloads/{download.name}"):
            s3.put_file(str(download), key)
