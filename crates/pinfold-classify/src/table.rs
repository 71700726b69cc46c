//! The format of the files in `data`: a row a line, columns between bars, and `#` before a comment.

/// The rows of a table. Columns that a row leaves off are empty.
pub(crate) fn rows<const N: usize>(table: &str) -> impl Iterator<Item = [&str; N]> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let mut columns = line.splitn(N, '|');
        std::array::from_fn(|_| columns.next().unwrap_or_default().trim_ascii())
    })
}
