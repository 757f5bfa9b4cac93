#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = dynaport_fuzz_checks::wire(input));
