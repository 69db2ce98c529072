"""Open a path or standard input as a seekable binary file: decompressed, transcoded to UTF-8, and read in blocks.

Functions that take an `exit_stack` register the files that they open with it.
"""

import codecs
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from resample_cli import limits, progress
from resample_cli.errors import DataError, format_list

BinaryFile: TypeAlias = IO[bytes]
T = TypeVar("T")

BLOCK_BYTES = 2 << 20
CHUNK_BYTES = 1 << 18  # copying in larger chunks leaves the heap fragmented
HEAD_BYTES = 4096  # enough to detect a format
_MAX_IN_MEMORY_BYTES = 2 << 20
_TYPICAL_LINE_BYTES = 1 << 12
_MAX_QUOTED_LINES = 1000

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_IGNORED_MEMBER = r"/$|(^|/)(\.(?!\.?/)|__MACOSX/)"  # directories and hidden files, but not ./a.csv
_MAX_ARCHIVE_DEPTH = 3  # as in a zip of a .tar.gz

BINARY_FILE_MESSAGE = "It is a binary file, not a table. Save it as CSV or, if it is text, give --encoding."
UNDECODED_BYTE_MARKER = "\\udc"  # marks an undecodable byte in a cell, which is an error only in a used column
_DETECTED_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


def open_source(path: str, exit_stack: ExitStack) -> BinaryFile:
    """Open `path`, or standard input for "-", as a seekable file. A pipe is copied to a temporary file."""
    if re.match(r"\w+://", path):
        raise DataError("It is a URL. Download it first, or pipe it in and give - as the file.")
    if path == "-" and (not hasattr(sys.stdin, "buffer") or sys.stdin.closed):
        raise DataError("It is closed. Give a file's name, or pipe the data in.")
    try:
        file = sys.stdin.buffer if path == "-" else exit_stack.enter_context(Path(path).open("rb"))  # noqa: SIM115
        if not Path(path).is_file() or path == "-":
            if file.isatty():
                raise DataError("Nothing is piped in. Give a file's name, or pipe the data in.")
            file = spool_to_temporary_file(iter_chunks(file), exit_stack)
    except ValueError:
        raise DataError("It can't be a file's name.") from None
    except OSError as error:
        raise DataError(f"It can't be read: {error.strerror}. Check the path and its permissions.") from None
    return file


def peek_head(file: BinaryFile) -> bytes:
    """Return the first `HEAD_BYTES` of `file`, and rewind it."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head


def iter_chunks(stream: BinaryFile | io.BufferedIOBase) -> Iterator[bytes]:
    """Yield the rest of `stream` in chunks of `CHUNK_BYTES`."""
    return iter(lambda: stream.read(CHUNK_BYTES), b"")


def track_file_progress(items: Iterator[T], file: BinaryFile) -> Iterator[T]:
    """Rewind `file` and yield `items`, a lazy iterator that reads it, reporting the file position as the progress."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    for percent in progress.track_progress(range(1, 101), 100):
        while 100 * file.tell() <= percent * size:
            if (item := next(items, None)) is None:
                return
            yield item


def spool_to_temporary_file(content: Iterable[bytes], exit_stack: ExitStack) -> BinaryFile:
    """Write `content` to a temporary file, which stays in memory while it is small. Enforce the line length limit."""
    import tempfile

    copy = exit_stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES))  # noqa: SIM115
    line_bytes = 0
    for data in content:
        line_bytes = 0 if b"\n" in data or b"\r" in data else line_bytes + len(data)
        if line_bytes > limits.MAX_LINE_BYTES:
            raise _build_line_limit_error("A line")
        try:
            copy.write(data)
        except OSError as error:
            raise DataError(
                f"Its temporary copy can't be written: {error.strerror}. Set TMPDIR to a directory with free space."
            ) from None
    return copy


def iter_line_blocks(
    file: BinaryFile, offset: int = 0, size: int = BLOCK_BYTES, stop: int = sys.maxsize
) -> Iterator[tuple[int, bytes]]:
    """Yield (offset, block) for blocks of whole lines, of about `size` bytes, from `offset` up to `stop`."""
    read_size = size
    while True:
        # Find the end of the line before reading, since slicing the block afterwards would copy it.
        file.seek(offset + read_size)
        length = read_size + (len(file.readline(min(size, _TYPICAL_LINE_BYTES))) if read_size == size else 0)
        file.seek(offset)
        data = file.read(min(length, stop - offset))
        end = len(data) if len(data) < read_size else _find_last_line_end(data)
        if end:
            yield offset, data[:end]
            offset, read_size = offset + end, size
        elif not data:
            return
        elif read_size > limits.MAX_LINE_BYTES:
            raise _build_line_limit_error(f"Line {count_lines_between(file, 0, offset) + 1:,}")
        else:
            read_size = min(2 * read_size, limits.MAX_LINE_BYTES + 2)


def find_content_end(file: BinaryFile, start: int, stop: int, blank: bytes) -> int:
    """Return the offset past the last line before `stop` that has a byte not in `blank`, or `start` if none has."""
    end = stop
    while end > start:
        offset = file.seek(max(start, end - CHUNK_BYTES))
        if content := file.read(end - offset).rstrip(blank):
            end = file.seek(offset + len(content))
            line_end = re.search(rb"\r\n?|\n", file.read(min(stop - end, CHUNK_BYTES)))
            return end + line_end.end() if line_end else stop
        end = offset
    return start


def count_lines_between(file: BinaryFile, start: int, stop: int) -> int:
    """Return the number of lines between the byte offsets `start` and `stop`."""
    return sum(count_lines(block) for _, block in iter_line_blocks(file, start, stop=stop))


def count_lines(block: bytes) -> int:
    """Return the number of lines in `block`, with any line terminator. An unterminated last line counts."""
    terminator_count = block.count(b"\n") + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)
    return terminator_count + (not block.endswith((b"\n", b"\r")))


def _find_last_line_end(data: bytes) -> int:
    """Return the offset past the last line terminator, outside quotes if possible. A final CR may be half of a CRLF."""
    terminator = b"\n" if b"\n" in data else b"\r"
    end = last_end = data.rfind(terminator, 0, len(data) - (terminator == b"\r")) + 1
    quote_count = data.count(b'"', 0, end) if b'"' in data else 0
    for _ in range(_MAX_QUOTED_LINES):
        if quote_count % 2 == 0 or not end:
            break
        previous_end = data.rfind(terminator, 0, end - 1) + 1
        quote_count, end = quote_count - data.count(b'"', previous_end, end), previous_end
    return end if end and quote_count % 2 == 0 else last_end


def _build_line_limit_error(subject: str) -> DataError:
    return DataError(f"{subject} is over the limit of {limits.MAX_LINE_BYTES:,} bytes. Check that this is a table.")


def decompress_file(file: BinaryFile, exit_stack: ExitStack) -> BinaryFile:
    """Return the content of a compressed file or single-member archive. Return any other file or workbook as is."""
    try:
        for _ in range(_MAX_ARCHIVE_DEPTH):
            if (content := _open_decompressed(file, exit_stack)) is None:
                break
            file = spool_to_temporary_file(track_file_progress(content, file), exit_stack)
    except (DataError, MemoryError):
        raise
    except RuntimeError as error:  # zipfile raises this for encryption or an unsupported compression method
        raise DataError(f"The archive can't be opened here ({error}). Unpack it, and give the table.") from None
    except Exception as error:  # each library has different exception types
        raise DataError(f"The archive is truncated or damaged ({error}). Get a whole copy.") from None
    return file


def _open_decompressed(file: BinaryFile, exit_stack: ExitStack) -> Iterator[bytes] | None:
    """Return the decompressed chunks, or None if the first bytes of `file` are not the signature of an archive."""
    head = peek_head(file)
    if head.startswith(b"\x1f\x8b"):
        import gzip

        return iter_chunks(exit_stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb")))
    if head.startswith(b"BZh") and head[4:7] in (b"1AY", b"\x17rE"):
        import bz2

        return _decompress_streams(file, bz2.BZ2Decompressor)
    if head.startswith(b"\xfd7zXZ"):
        import lzma

        return _decompress_streams(file, lzma.LZMADecompressor)
    if head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"*M\x18":  # a data or skippable frame
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        return _decompress_streams(file, zstd.ZstdDecompressor)
    if head.startswith((b"PK\3", b"PK\5")):
        import zipfile

        archive = exit_stack.enter_context(zipfile.ZipFile(file))
        if _WORKBOOK_PARTS.intersection(archive.namelist()):
            return None
        return iter_chunks(exit_stack.enter_context(archive.open(_select_single_member(archive.namelist()))))
    if head[257:].startswith((b"ustar\x0000", b"ustar  \0")):
        import tarfile

        tar = exit_stack.enter_context(tarfile.TarFile(fileobj=file))
        member = tar.extractfile(_select_single_member([entry.name for entry in tar if entry.isfile()]))
        assert member
        return iter_chunks(member)
    if head.startswith((b"7z\xbc\xaf", b"Rar!\x1a", b'\x04"M\x18', b"\x1f\x9d")):
        raise DataError("It is a 7z, RAR, LZ4 or .Z archive. Unpack it, or pipe its content in.")
    return None


def _decompress_streams(file: BinaryFile, make_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Decompress concatenated streams, skipping padding. `bz2.open` and `lzma.open` stop silently at an invalid one."""
    decompressor = None
    for data in iter_chunks(file):
        while decompressor or (data := data.lstrip(b"\0")):
            decompressor = decompressor or make_decompressor()
            yield decompressor.decompress(data, CHUNK_BYTES)
            data = b""
            if decompressor.eof:
                data, decompressor = decompressor.unused_data, None
            elif decompressor.needs_input:
                break
    if decompressor:
        raise EOFError("unexpected end of file")


def _select_single_member(names: list[str]) -> str:
    members = [name for name in names if not re.search(_IGNORED_MEMBER, name)]
    if len(members) != 1:
        raise DataError(f"The archive holds {format_list(members) or 'nothing'}. Unpack it, and give one table.")
    return members[0]


def transcode_to_utf8(file: BinaryFile, encoding: str | None, exit_stack: ExitStack, warnings: list[str]) -> BinaryFile:
    """Return `file` as UTF-8 without byte-order marks. The default `encoding` is detected from a non-ASCII line."""
    if not encoding:
        lines = (line for chunk in iter_chunks(file) if not chunk.isascii() for line in chunk.splitlines())
        if not (sample := next((line for line in lines if not line.isascii()), None)):
            return file  # ASCII is UTF-8 already
        import chardet

        if not (encoding := chardet.detect(sample, include_encodings=_DETECTED_ENCODINGS)["encoding"]):
            raise DataError(BINARY_FILE_MESSAGE)
        if not encoding.lower().startswith("utf"):
            warnings.append(
                f"The file isn't UTF-8, so it is read as {encoding}. If names or levels are garbled, give --encoding, "
                "such as cp1250, cp1251, shift_jis or gbk, or utf-8 if only some lines aren't."
            )
    return spool_to_temporary_file(track_file_progress(_iter_utf8_chunks(file, encoding), file), exit_stack)


def _iter_utf8_chunks(file: BinaryFile, encoding: str) -> Iterator[bytes]:
    file.seek(0)
    try:
        for text in codecs.iterdecode(iter_chunks(file), encoding, "surrogateescape"):
            # A byte-order mark also starts each later part of concatenated files.
            yield text.replace("\ufeff", "").encode(errors="backslashreplace")
    except UnicodeError as error:
        raise DataError(f"It isn't {encoding} text ({error}). Check --encoding.") from None
