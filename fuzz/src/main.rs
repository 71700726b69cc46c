//! The target that `PINFOLD_FUZZ` names. One binary serves them all, since each would link all of pinfold.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    static CHOSEN: std::sync::LazyLock<Option<pinfold_fuzz::Target>> = std::sync::LazyLock::new(|| {
        let name = std::env::var("PINFOLD_FUZZ").ok()?;
        pinfold_fuzz::TARGETS.iter().find(|(its, _)| *its == name).map(|(_, target)| *target)
    });
    assert!(CHOSEN.is_some(), "PINFOLD_FUZZ must name a folder of fuzz/seeds");
    CHOSEN.inspect(|target| _ = target(input));
});
