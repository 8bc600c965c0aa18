//! A limit on the rate of requests.

/// A token bucket, as AWS and client-go use it.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// The tokens that are added each second, which are more than zero.
    pub per_second: f64,
    /// The size of the bucket.
    pub burst: u32,
}
