use std::{
    convert::Infallible, fs::File, io::Write, ops::Range, path::Path, process::Command, rc::Rc,
    sync::LazyLock,
};

use proptest::prelude::*;

use super::{elf::ENDIAN, *};
use crate::{
    arch::{ByProcessor, Registers},
    unwind,
    unwind::Rule,
};

/// It has a PLT, a frame of varying size, and a table as Go would write for one function.
const SOURCE: &str = r#"
    int puts(const char *);
    int greet(int len) { char text[len]; text[0] = 0; return puts(text) + 1; }
    __asm__(".pushsection .gopclntab, \"a\"\n"
            ".quad 0xfffffff1, 1, 0, 0x100000, 72, 0, 0, 80, 88\n"
            ".asciz \"main.go\"\n"
            ".byte 0, 2, 4, 16, 8, 0, 0, 0\n"
            ".long 0, 16, 12, 0,  0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0\n"
            ".popsection");
"#;
const MAX_FRAMES: usize = 16_384;
const GO_CODE: Range<u64> = 0x10_0000..0x10_000c;

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.c"), SOURCE).unwrap();
    let flags = "-O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro a.c -o a.so";
    let compiler = ByProcessor { x86_64: "cc", aarch64: "aarch64-linux-gnu-gcc" }.get();
    let status = Command::new(compiler).args(flags.split(' ')).current_dir(&folder).status();
    assert!(status.unwrap().success());
    std::fs::read(folder.path().join("a.so")).unwrap()
});

fn file(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn load(bytes: &[u8]) -> Option<Rc<Binary>> {
    let loaded = Loader::default().load(file(bytes), Path::new("a.so"), None).ok()??;
    Some(Binaries::default().adopt(&loaded))
}

fn look_up(binary: &Binary, address: u64) -> AddressInfo {
    binary.look_up(address, &WorkBudget::default()).unwrap()
}

/// In this library, offsets and addresses of code are equal.
fn section(name: &str) -> Range<usize> {
    let elf = elf::Elf::parse(file(&LIBRARY)).unwrap().unwrap();
    let section = elf.section(name).unwrap();
    let start = section.sh_offset.get(ENDIAN) as usize;
    start..start + section.sh_size.get(ENDIAN) as usize
}

fn code() -> impl Iterator<Item = u64> {
    section(".plt").chain(section(".text")).map(|it| it as u64).chain(GO_CODE)
}

type Damage = Vec<(prop::sample::Index, Vec<u8>)>;

fn any_damage() -> impl Strategy<Value = Damage> {
    let bytes = prop_oneof![any::<u8>().prop_map(|it| vec![it]), Just(vec![0xff; 8])];
    prop::collection::vec((any::<prop::sample::Index>(), bytes), 1..12)
}

fn damaged(part: Range<usize>, damage: &Damage) -> Vec<u8> {
    let mut library = LIBRARY.clone();
    for (index, bytes) in damage {
        let rest = &mut library[part.start + index.index(part.len())..part.end];
        rest.iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
    }
    library
}

/// Gives the most frames of any walk, over a stack that is full of addresses of code.
fn deepest_walk(binary: &Binary) -> usize {
    let code = Vec::from_iter(code());
    let stack = Vec::from_iter(code.iter().take(64).flat_map(|it| it.to_ne_bytes()));
    let walk = |&ip| {
        let registers = &Registers { ip, sp: 0x7000, fp: 0x7010, ..Default::default() };
        let input = unwind::Input::new(registers, &stack);
        let Ok(outcome) = unwind::unwind::<Infallible>(&input, |at| {
            Ok(Some(unwind::Next::Rule(
                look_up(binary, at.address).rule.unwrap_or(Rule::FramePointer),
            )))
        });
        outcome.frames
    };
    code.iter().map(walk).max().unwrap()
}

#[test]
fn the_sound_library_has_all_its_names() {
    let binary = load(&LIBRARY).unwrap();
    let names =
        Vec::from_iter(code().map(|address| look_up(&binary, address).frame.name.to_string()));
    assert!(["greet", "puts@plt", "main.go"].iter().all(|name| names.iter().any(|it| it == name)));
    assert!(matches!(look_up(&binary, GO_CODE.start + 5).rule, Some(Rule::Table(_))));
}

#[test]
fn files_that_differ_only_in_the_role_of_a_go_function_share_nothing() {
    let loader = Loader::default();
    let digest = |bytes: &[u8]| {
        loader.load(file(bytes), Path::new("a.so"), None).unwrap().unwrap().contents.digest
    };
    let mut other = LIBRARY.clone();
    // These are the flags of the one function, and this bit makes it the start of a stack.
    other[section(".gopclntab").start + 88 + 16 + 41] |= 1;
    assert_eq!(look_up(&load(&other).unwrap(), GO_CODE.start).rule, Some(Rule::Root));
    assert_eq!(digest(&LIBRARY), digest(&LIBRARY));
    assert_ne!(digest(&LIBRARY), digest(&other));
}

#[test]
fn a_spent_budget_refuses_only_new_addresses() {
    let binary = load(&LIBRARY).unwrap();
    let budget = WorkBudget::default();
    let refused = (0..).find(|&address| binary.look_up(address, &budget).is_err()).unwrap();
    assert!((500..5000).contains(&refused), "{refused}");
    assert!(binary.look_up(0, &budget).is_ok());
    assert!(binary.look_up(refused, &WorkBudget::default()).is_ok());
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(400))]

    #[test]
    fn damage_anywhere_is_refused_or_gives_walks_that_end(damage in any_damage(), cut in 0_usize..64) {
        let library = damaged(0..LIBRARY.len(), &damage);
        if let Some(binary) = load(&library[..library.len() - cut.saturating_sub(56) * 300]) {
            prop_assert!(binary.contents.bytes() < 64 * LIBRARY.len());
            prop_assert!(deepest_walk(&binary) <= MAX_FRAMES);
        }
    }

    #[test]
    fn damaged_unwind_tables_leave_the_names_alone(damage in any_damage(), is_go: bool) {
        let table = section(if is_go { ".gopclntab" } else { ".eh_frame" });
        let binary = load(&damaged(table, &damage)).unwrap();
        prop_assert!(deepest_walk(&binary) <= MAX_FRAMES);
        prop_assert_eq!(&*look_up(&binary, section(".text").start as u64).frame.name, "greet");
    }
}
