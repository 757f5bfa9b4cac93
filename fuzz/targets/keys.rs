#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    dynaport_fuzz_checks::keys(input);
});
