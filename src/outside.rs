//! The ways out of the process. The program passes in the real ones, and the simulation its own.

use crate::{aws, k8s};

/// All that the controllers learn from, or act on, apart from the clock and the settings.
pub struct Outside {
    /// The name of the machine, with which a replica signs the Lease.
    pub hostname: String,
    /// Makes the clients of the API server.
    pub api_server: k8s::ClientMaker,
    /// The way to AWS.
    pub aws: aws::Access,
}

impl Outside {
    /// The real outside: this machine, and its network.
    pub(crate) fn real() -> anyhow::Result<Self> {
        Ok(Self {
            hostname: gethostname::gethostname().to_string_lossy().into(),
            api_server: k8s::over_the_network(),
            aws: aws::Access::from_env()?,
        })
    }
}
