//! Little-endian numbers and runs of bytes, one after another.

/// Reads them. Each method gives `None` if too little is left.
pub struct Fields<'a>(pub &'a [u8]);

/// Writes them.
#[derive(Default)]
#[must_use]
pub struct Record(pub Vec<u8>);

impl<'a> Fields<'a> {
    /// That many bytes.
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Four bytes.
    pub fn u32(&mut self) -> Option<u32> {
        self.take(4)?.try_into().ok().map(u32::from_le_bytes)
    }

    /// Eight bytes.
    pub fn u64(&mut self) -> Option<u64> {
        self.take(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    /// Bytes that follow their number.
    pub(crate) fn counted(&mut self) -> Option<&'a [u8]> {
        self.u32().and_then(|count| self.take(count as usize))
    }

    pub(crate) fn list(&mut self) -> Option<Vec<Vec<u8>>> {
        (0..self.u32()?).map(|_| self.counted().map(<[u8]>::to_vec)).collect()
    }
}

impl Record {
    /// These bytes as they are.
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// Four bytes for each.
    pub fn u32s(self, numbers: &[u32]) -> Self {
        numbers.iter().fold(self, |record, number| record.bytes(&number.to_le_bytes()))
    }

    /// Eight bytes for each.
    pub fn u64s(self, numbers: &[u64]) -> Self {
        numbers.iter().fold(self, |record, number| record.bytes(&number.to_le_bytes()))
    }

    pub(crate) fn counted(self, bytes: &[u8]) -> Self {
        self.u32s(&[bytes.len() as u32]).bytes(bytes)
    }

    pub(crate) fn list(self, items: &[Vec<u8>]) -> Self {
        items.iter().fold(self.u32s(&[items.len() as u32]), |record, item| record.counted(item))
    }
}
