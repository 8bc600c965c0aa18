//! The usual `process_` metrics, read from `/proc` at each scrape.

use procfs::{
    WithCurrentSystemInfo,
    process::{LimitValue, Process},
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
};

/// The standard `process_` metrics, which are read from `/proc` at each scrape.
#[derive(Debug)]
pub struct ProcessMetrics;

impl Collector for ProcessMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        // Without `/proc` the other metrics are still worth having.
        let Ok(process) = Process::myself() else { return Ok(()) };
        let Ok(stat) = process.stat() else { return Ok(()) };
        let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;

        let cpu = ConstCounter::new(seconds(stat.utime + stat.stime));
        cpu.encode(encoder.encode_descriptor(
            "process_cpu_seconds",
            "Processor time used.",
            None,
            cpu.metric_type(),
        )?)?;

        let max_files = match process.limits().map(|limits| limits.max_open_files.soft_limit) {
            Ok(LimitValue::Value(limit)) => Some(limit as f64),
            Ok(LimitValue::Unlimited) | Err(_) => None,
        };
        let started = procfs::boot_time_secs().ok().map(|boot| boot as f64 + seconds(stat.starttime));
        let gauges = [
            ("process_resident_memory_bytes", "Resident memory.", Some(stat.rss_bytes().get() as f64)),
            ("process_virtual_memory_bytes", "Virtual memory.", Some(stat.vsize as f64)),
            ("process_open_fds", "Open file descriptors.", process.fd_count().ok().map(|count| count as f64)),
            ("process_max_fds", "The limit on open file descriptors.", max_files),
            ("process_start_time_seconds", "When the process started.", started),
        ];
        for (name, help, value) in gauges {
            let Some(gauge) = value.map(ConstGauge::new) else { continue };
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}
