//! Any bytes either parse, or fail with one line that says where.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match aws_ccm::CloudConfig::parse(bytes) {
        // The values go into HTTP headers and host names.
        Ok(config) => {
            let role = config.role.map(|role| role.value.account + &role.value.source_arn.unwrap_or_default());
            let texts = [role, config.region.map(|region| region.value.to_string())];
            assert!(texts.iter().flatten().all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())));
        }
        Err(error) => assert!((1..=bytes.len() + 1).contains(&error.line) && !error.message.contains('\n')),
    }
});
