use std::io::{Read, Write};

use flate2::{Compression, write::GzEncoder};
use model::SampleType;
use prost::encoding::encode_varint;

use super::{FilePair, fuzz, limits, read_pprof};
use crate::query::{Compared, FrameView, Profile, Selection, StackFilter, Weight};

fn varints(numbers: &[u64]) -> Vec<u8> {
    let mut bytes = vec![];
    numbers.iter().for_each(|&number| encode_varint(number, &mut bytes));
    bytes
}

/// Fields that hold a number each, as pairs of tag and value.
fn numbers(fields: &[(u64, u64)]) -> Vec<u8> {
    fields.iter().flat_map(|&(tag, value)| varints(&[tag << 3, value])).collect()
}

fn field(tag: u64, bytes: &[u8]) -> Vec<u8> {
    [&varints(&[tag << 3 | 2, bytes.len() as u64]), bytes].concat()
}

/// Writes a pprof file, with no code in common with our exporter.
struct File {
    bytes: Vec<u8>,
    strings: u64,
}

impl File {
    /// Each column is `name/unit`.
    fn new(columns: &[&str]) -> Self {
        let mut file = Self { bytes: field(6, b""), strings: 1 };
        columns.iter().for_each(|column| file.value_type(1, column));
        file
    }

    fn cpu() -> Self {
        Self::new(&["samples/count", "cpu/nanoseconds"])
    }

    /// A new string's index, which also serves as an id.
    fn text(&mut self, text: &str) -> u64 {
        self.bytes.extend(field(6, text.as_bytes()));
        self.strings += 1;
        self.strings - 1
    }

    fn value_type(&mut self, tag: u64, text: &str) {
        let (name, unit) = text.split_once('/').unwrap();
        let fields = [(1, self.text(name)), (2, self.text(unit))];
        self.bytes.extend(field(tag, &numbers(&fields)));
    }

    fn period(mut self, value_type: &str, period: u64) -> Self {
        self.value_type(11, value_type);
        self.bytes.extend(numbers(&[(12, period)]));
        self
    }

    /// `frame` is `module!function`, or `module!inlined<function`.
    fn location(&mut self, frame: &str) -> u64 {
        let (module, functions) = frame.split_once('!').unwrap();
        let id = self.text(module);
        self.bytes.extend(field(3, &numbers(&[(1, id), (2, 0x1000), (3, 0x9000), (5, id)])));
        let mut location = numbers(&[(1, id), (2, id), (3, 0x1234)]);
        for function in functions.split_terminator('<') {
            let (name, file) = (self.text(function), self.text("/src/a.c"));
            self.bytes.extend(field(5, &numbers(&[(1, name), (2, name), (4, file)])));
            location.extend(field(4, &numbers(&[(1, name), (2, 7)])));
        }
        self.bytes.extend(field(4, &location));
        id
    }

    /// `stack` has the outermost frame first. Its locations are packed, and its values are not.
    fn sample(mut self, stack: &str, values: &[u64]) -> Self {
        let locations = Vec::from_iter(stack.rsplit(';').map(|frame| self.location(frame)));
        let label = numbers(&[(1, self.text("thread")), (2, self.text("worker"))]);
        let values = numbers(&Vec::from_iter(values.iter().map(|&value| (2, value))));
        let sample = [field(1, &varints(&locations)), values, field(3, &label)].concat();
        self.bytes.extend(field(2, &sample));
        self
    }

    fn read(&self, selection: &Selection) -> Profile {
        read_pprof(&self.bytes[..], selection).unwrap()
    }
}

fn refusal(bytes: impl Read) -> String {
    format!("{:#}", read_pprof(bytes, &Selection::default()).err().unwrap())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(vec![], Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn stacks(profile: &Profile) -> Vec<String> {
    let lines = profile.entries.iter().map(|entry| {
        let frames = model::Node::path(&profile.nodes, entry.node);
        let mut names = Vec::from_iter(frames.map(|it| &*profile.frames[it as usize].name));
        names.reverse();
        format!("{} {}", names.join(";"), entry.weight.nanos)
    });
    lines.collect()
}

fn example() -> File {
    File::cpu()
        .sample("/bin/app!main;/lib/libshop.so!hash<add", &[2, 20])
        .sample("/bin/app!main;/lib/libz.so!", &[1, 10])
        .sample("/bin/app!main;/lib/libshop.so!hash<add", &[3, 30])
}

#[test]
fn a_file_is_read_with_the_view_and_the_filter_of_a_query() {
    let view = |view| stacks(&example().read(&Selection { view, ..Selection::default() }));
    let plain = FrameView::default;
    assert_eq!(view(plain()), ["main;add;hash 50", "main;libz.so+0x234 10"]);
    assert_eq!(view(FrameView { no_inline: true, ..plain() })[0], "main;add 50");
    assert_eq!(view(FrameView { lines: true, ..plain() })[0], "main a.c:7;add a.c:7;hash a.c:7 50");
    assert_eq!(view(FrameView { threads: true, ..plain() })[0], "worker;main;add;hash 50");

    let stack_filter = StackFilter::new(&["main".into()], &["libz".into()], |_| None).unwrap();
    let filtered = example().read(&Selection { stack_filter, ..Selection::default() });
    assert_eq!(stacks(&filtered), ["main;add;hash 50"]);
    assert!(filtered.frames.len() == 3 && filtered.warnings[0].contains("83.3%"));

    let packed = read_pprof(&gzip(&example().bytes)[..], &Selection::default()).unwrap();
    assert_eq!(packed.weight, Weight { samples: 6, nanos: 60 });
}

#[test]
fn the_values_of_other_profilers_are_understood() {
    let heap = ["alloc_objects/count", "alloc_space/bytes", "inuse_space/bytes"];
    let mutex = ["contentions/count", "delay/nanoseconds"];
    let (alloc, lock) = (Some(SampleType::Allocation), Some(SampleType::Lock));
    for (file, values, sample_type, [samples, nanos]) in [
        (File::new(&["wall/microseconds", "sample/count"]), &[30, 3][..], None, [3, 30_000]),
        (File::new(&["samples/count"]).period("cpu/milliseconds", 10), &[3], None, [3, 30_000_000]),
        (File::new(&["cpu/nanoseconds"]).period("cpu/nanoseconds", 10), &[30], None, [3, 30]),
        (File::new(&heap).period("space/bytes", 512), &[64, 1024, 0], alloc, [2, 1024]),
        (File::new(&mutex).period("contentions/count", 1), &[4, 900], lock, [4, 900]),
    ] {
        let profile = file.sample("app!main", values).read(&Selection::default());
        assert_eq!(profile.selection.sample_type, sample_type);
        assert_eq!(profile.weight, Weight { samples, nanos });
    }
    let allocations = Selection { sample_type: alloc, ..Selection::default() };
    let error = read_pprof(&example().bytes[..], &allocations).err().unwrap().to_string();
    assert_eq!(error, "it does not measure alloc_space, but samples (count), cpu (nanoseconds)");
}

#[test]
fn files_are_compared_by_function_and_not_scaled() {
    let read = |library: &str, slow: u64| {
        let mut file = File::cpu()
            .sample(&format!("app!main;{library}!steady"), &[5, 50])
            .sample(&format!("app!main;{library}!slow"), &[1, slow]);
        file.bytes.extend(numbers(&[(10, (50 + slow) * 1_000_000)]));
        file.read(&Selection::default())
    };
    let pair = FilePair::new(read("libshop.so.1.0.0", 10), read("libshop.so.1.0.1", 90)).unwrap();
    let functions = Compared { profile: &pair.new, base: Some(&pair.base) }.functions(10);
    let times = functions
        .iter()
        .map(|it| (&*it.frame.name, it.self_weight.base_nanos, it.self_weight.nanos));
    assert_eq!(Vec::from_iter(times), [("slow", 10, 90), ("main", 0, 0), ("steady", 50, 50)]);

    let read_both = |names: [&str; 2], cart: u64| {
        let file = File::cpu().sample(&format!("{}!init", names[0]), &[1, cart]);
        file.sample(&format!("{}!init", names[1]), &[1, 70]).read(&Selection::default())
    };
    let (old, new) =
        (read_both(["cart-old", "shop-old"], 10), read_both(["cart-new", "shop-new"], 20));
    let pair = FilePair::new(old, new).unwrap();
    let functions = Compared { profile: &pair.new, base: Some(&pair.base) }.functions(10);
    let times = functions.iter().map(|it| (&*it.frame.module, it.self_weight.base_nanos));
    assert_eq!(Vec::from_iter(times), [("cart-new", 10), ("shop-new", 70)]);
    assert_eq!(pair.base.profile.processes[0].process.name, "cart-new");

    let throws = File::new(&["exceptions/count"]).sample("app!main", &[1]);
    let error = FilePair::new(read("a", 1), throws.read(&Selection::default())).err().unwrap();
    assert!(error.to_string().contains("measure different things"), "{error}");
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    let packed = gzip(&example().bytes);
    let dangling = [File::cpu().bytes, field(2, &numbers(&[(1, 99), (2, 1), (2, 1)]))].concat();
    let one = |values: &[u64]| File::cpu().sample("app!main", values).bytes;
    for (bytes, cause) in [
        (vec![], "it is empty"),
        (b"app;main;work 12\n".to_vec(), "not a pprof profile"),
        (packed[..packed.len() / 2].to_vec(), "does not unpack"),
        (dangling, "damaged"),
        (one(&[1]), "damaged"),
        (one(&[1, -5_i64 as u64]), "negative"),
        (one(&[1, 1 << 62]), "add up to more"),
        (File::cpu().bytes, "no samples"),
        (File::new(&["goroutine/count"]).bytes, "but goroutine (count)"),
    ] {
        let error = refusal(&bytes[..]);
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_small_file_cannot_ask_for_much() {
    let repeated = |frame: &str, depths: std::ops::Range<usize>| {
        let mut file = File::cpu();
        let location = file.location(frame);
        for depth in depths {
            let sample = [field(1, &varints(&vec![location; depth])), numbers(&[(2, 1), (2, 1)])];
            file.bytes.extend(field(2, &sample.concat()));
        }
        file.bytes
    };
    let too_deep = limits::STACK_DEPTH.most + 1;
    for (bytes, cause) in [
        (gzip(&[0; 1 << 20]).repeat(257), "bytes, packed or unpacked"),
        (field(6, b"").repeat(limits::TABLE_ROWS.most + 1), "strings"),
        (repeated("app!main", too_deep..too_deep + 1), "frames in one stack"),
        (repeated(&format!("app!{}", "n".repeat(4096)), 1..500), "of each stack"),
    ] {
        let error = refusal(&bytes[..]);
        assert!(error.contains("it has more than") && error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn damage_gives_an_error_or_a_profile_and_no_panic() {
    let whole = example().bytes;
    let mut random = fastrand::Rng::with_seed(1);
    let mut still_read = 0;
    for _ in 0..5000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        fuzz::pprof(&bytes);
        still_read += usize::from(read_pprof(&bytes[..], &Selection::default()).is_ok());
    }
    assert!((100..4900).contains(&still_read), "{still_read}");
}
