//! Authenticates workers by their instance identity. Each cloud has one implementation of [`IdentityProof`].

#[cfg(feature = "clouds")]
mod aws;
#[cfg(feature = "clouds")]
mod aws_responses;
mod gce;
mod identity;

use anyhow::Result;

pub use self::gce::{Gce, GceEndpoints};
pub use self::identity::{IdentityProof, ScalingGroup, VerifiedInstance};
use super::InstanceIdentityProvider;
pub use crate::cloud::Environment;

pub fn for_cloud(cloud: &InstanceIdentityProvider, environment: &Environment) -> Result<Box<dyn IdentityProof>> {
    Ok(match cloud {
        #[cfg(not(feature = "clouds"))]
        InstanceIdentityProvider::Aws { .. } => return Err(crate::cloud::not_compiled_in("joining on AWS")),
        #[cfg(feature = "clouds")]
        InstanceIdentityProvider::Aws { region, account, worker_role } => {
            Box::new(aws::Aws::new(region, account, worker_role, environment)?)
        }
        InstanceIdentityProvider::Gce { project, metadata_address } => {
            Box::new(Gce::new(project, GceEndpoints::new(*metadata_address, environment))?)
        }
    })
}
