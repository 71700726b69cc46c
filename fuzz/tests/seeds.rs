//! Runs each target on its seeds, among which is every input that has found a fault.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

#[test]
fn no_seed_breaks_a_promise() {
    for (name, target) in pinfold_fuzz::TARGETS {
        let seeds = std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let paths = seeds.map(|seed| seed.unwrap().path()).inspect(|path| println!("{}", path.display()));
        let deep = paths.filter(|path| target(&std::fs::read(path).unwrap())).count();
        assert!(deep > 0, "no seed of `{name}` gets as far as what it checks");
    }
}
