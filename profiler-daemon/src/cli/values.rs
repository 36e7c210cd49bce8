//! Parsers for the values of options. Times are in `time`, and addresses in `address`.

use bytesize::ByteSize;
use profiler_common::MAX_STACK_COPY;

pub fn id(input: &str) -> Result<u32, &'static str> {
    input.trim().parse().ok().filter(|&id| id > 0).ok_or("expected a positive number")
}

pub fn text(input: &str) -> Result<String, &'static str> {
    Some(input.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it is empty")
}

pub fn label(input: &str) -> Result<(String, String), &'static str> {
    let (key, value) = input.split_once('=').ok_or("expected LABEL=VALUE")?;
    Ok((text(key)?.to_lowercase(), text(value)?))
}

pub fn frequency(input: &str) -> Result<u32, &'static str> {
    let number = input.to_lowercase().trim().trim_end_matches("hz").trim().parse();
    number
        .ok()
        .filter(|hertz| (1..=10_000).contains(hertz))
        .ok_or("expected a whole number from 1 to 10000")
}

fn size(input: &str) -> Result<u64, &'static str> {
    input
        .trim()
        .parse::<ByteSize>()
        .map(|size| size.0)
        .map_err(|_| "expected a size such as 64KiB, 500MB or 2GiB")
}

pub fn disk_size(input: &str) -> Result<u64, &'static str> {
    Some(size(input)?).filter(|&bytes| bytes >= 1_000_000).ok_or("the least is 1MB")
}

pub fn stack_size(input: &str) -> Result<u32, &'static str> {
    let is_allowed = |bytes: &u64| (1000..=MAX_STACK_COPY).contains(bytes);
    Some(size(input)?)
        .filter(is_allowed)
        .map(|bytes| bytes as u32)
        .ok_or("it must be from 1KiB to 256KiB")
}
