//! A limit on the rate of requests.

/// A token bucket, as AWS and client-go use it.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// More than zero.
    pub per_second: f64,
    /// The size of the bucket.
    pub burst: u32,
}
