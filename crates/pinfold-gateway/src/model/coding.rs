//! Undoes a body's `Content-Encoding`, a chunk at a time and within a limit.

use std::io::{self, Write};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, HeaderValue};

use crate::buffer::Buffer;

const KNOWN: [&str; 5] = ["identity", "gzip", "deflate", "br", "zstd"];

pub(super) enum Decoder {
    Identity,
    Gzip(Box<flate2::write::MultiGzDecoder<Buffer>>),
    Deflate(Box<flate2::write::ZlibDecoder<Buffer>>),
    Brotli(Box<brotli_decompressor::DecompressorWriter<Buffer>>),
    Zstd(zstd::stream::write::Decoder<'static, Buffer>),
}

/// The client's `Accept-Encoding`, without what couldn't be read here.
pub(super) fn acceptable(asked: &HeaderValue) -> Option<HeaderValue> {
    let is_known = |entry: &&str| KNOWN.contains(&entry.split(';').next().unwrap_or_default().trim());
    let known: Vec<&str> = asked.to_str().ok()?.split(',').filter(is_known).collect();
    HeaderValue::try_from(known.join(",").trim()).ok().filter(|known| !known.is_empty())
}

impl Decoder {
    pub(super) fn of(headers: &HeaderMap) -> io::Result<Self> {
        if !headers.contains_key(CONTENT_ENCODING) {
            return Ok(Self::Identity);
        }
        let named: Vec<_> = headers.get_all(CONTENT_ENCODING).iter().map(HeaderValue::as_bytes).collect();
        Ok(match named.join(&b',').to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Self::Identity,
            b"gzip" | b"x-gzip" => Self::Gzip(flate2::write::MultiGzDecoder::new(Buffer::default()).into()),
            b"deflate" => Self::Deflate(flate2::write::ZlibDecoder::new(Buffer::default()).into()),
            b"br" => Self::Brotli(brotli_decompressor::DecompressorWriter::new(Buffer::default(), 4096).into()),
            b"zstd" => Self::Zstd(zstd::stream::write::Decoder::new(Buffer::default())?),
            _ => return Err(io::Error::other(format!("its encoding isn't one of {}", KNOWN.join(", ")))),
        })
    }

    /// All that can be decoded once `chunk` has come.
    pub(super) fn push(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        let feed = |decoder: &mut dyn Write| decoder.write_all(&chunk).and_then(|()| decoder.flush());
        let decoded = match self {
            Self::Identity => return Ok(chunk),
            Self::Gzip(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Deflate(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Brotli(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Zstd(decoder) => feed(decoder).map(|()| decoder.get_mut()),
        };
        Ok(std::mem::take(decoded?).into())
    }
}
