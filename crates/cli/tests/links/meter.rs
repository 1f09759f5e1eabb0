use nearnic_cli::links::analysis::Meter;
use std::collections::VecDeque;
use std::time::Duration;

const WINDOW: Duration = Duration::from_millis(500);

/// Streams over a link that lets its first 16 KiB pass at once, and returns the result and the seconds taken.
fn measure(mbps: f64) -> (f64, f64) {
    let (mut meter, mut queue) = (Meter::new(WINDOW), VecDeque::new());
    let (mut now, mut bytes) = (Duration::ZERO, 0_u64);
    let seconds = |bytes: u64| bytes.saturating_sub(16 << 10) as f64 * 8e-6 / mbps;
    loop {
        queue.resize(8, meter.batch_bytes(now).min(4 << 20));
        let batch = queue.pop_front().unwrap();
        bytes += batch;
        now = Duration::from_secs_f64(seconds(bytes));
        if let Some(result) = meter.complete(batch, now) {
            return (result, seconds(bytes + queue.iter().sum::<u64>()));
        }
    }
}

#[test]
fn any_link_is_measured_well_and_soon() {
    for mbps in [0.5, 2.0, 100.0, 25_000.0, 800_000.0] {
        let (result, seconds) = measure(mbps);
        assert!((result / mbps - 1.0).abs() < 0.005, "{result} for {mbps}");
        assert!(seconds < 1.25, "{seconds} s for {mbps}");
    }
}

#[test]
fn a_stall_counts_against_the_link() {
    let mut meter = Meter::new(WINDOW);
    assert_eq!(meter.mbps(WINDOW), 0.0);
    assert_eq!(meter.complete(1000, WINDOW), None);
    assert_eq!(meter.complete(1_000_000, WINDOW + WINDOW / 5), None);
    assert_eq!(meter.mbps(5 * WINDOW), 4.0);
}
