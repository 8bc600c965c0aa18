//! Any text that yields an instance yields one that is safe in a filter, and that survives being written back.

#![no_main]

use aws_ccm::ProviderId;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(ProviderId::Ec2 { zone, instance }) = text.parse() {
        assert!(text.contains(&*instance) && !instance.contains(['*', '?']));
        let zone = zone.unwrap_or_default();
        assert!(zone.region().is_none_or(|region| zone.to_ascii_lowercase().starts_with(&*region)));
        let again = ProviderId::canonical(&zone, &instance).parse();
        assert!(matches!(again, Ok(ProviderId::Ec2 { instance: again, .. }) if again == instance));
    }
});
