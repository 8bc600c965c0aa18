//! One reading of AWS for all who need it at about the same time.
//!
//! Say that ten Services are edited at 12:00:00. The first to need the subnets reads them. The other nine wait for that
//! reading and share it, since it began after their edits.

use std::sync::Arc;

use tokio::{sync::Mutex, time::Instant};

use crate::model::aws_error::AwsError;

/// The latest reading of a `T`.
pub struct SharedRead<T>(Mutex<Option<TimedValue<T>>>);

/// What was read, and when the reading began.
struct TimedValue<T> {
    began: Instant,
    value: Result<Arc<T>, AwsError>,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> SharedRead<T> {
    /// A reading that began at `since` or later. `read` runs only if there is none. A failure is shared too.
    pub async fn get(
        &self,
        since: Instant,
        read: impl Future<Output = Result<T, AwsError>>,
    ) -> Result<Arc<T>, AwsError> {
        let mut latest = self.0.lock().await;
        if let Some(reading) = latest.as_ref().filter(|reading| reading.began >= since) {
            return reading.value.clone();
        }
        let began = Instant::now();
        latest.insert(TimedValue { began, value: read.await.map(Arc::new) }).value.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn those_who_ask_during_a_reading_share_the_next_one() {
        let shared = SharedRead::default();
        let readings = Cell::new(0);
        let get = async || {
            let read = async {
                tokio::task::yield_now().await;
                readings.set(readings.get() + 1);
                Ok(readings.get())
            };
            *shared.get(Instant::now(), read).await.unwrap()
        };
        assert_eq!(tokio::join!(biased; get(), get(), get()), (1, 2, 2));
    }
}
