//! The components that the spec passes flags and feature gates to.

use super::{ExtraArgs, Flags};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoreComponent {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
}

impl CoreComponent {
    pub const ALL: [Self; 5] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Kubelet];

    /// The name of the component's binary.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
        }
    }

    /// Its key under `kubernetes.extraArgs`.
    pub fn key(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "apiServer",
            Self::ControllerManager => "controllerManager",
            Self::Scheduler => "scheduler",
            Self::Kubelet => "kubelet",
        }
    }

    /// The flags that take a list, and in which keelyard may have items of its own.
    pub fn list_flags(self) -> &'static [&'static str] {
        match self {
            Self::Etcd => &["feature-gates"],
            Self::ApiServer => &[
                "api-audiences",
                "authorization-mode",
                "enable-admission-plugins",
                "requestheader-allowed-names",
                "requestheader-extra-headers-prefix",
                "requestheader-group-headers",
                "requestheader-username-headers",
                "service-account-issuer",
                "service-account-key-file",
            ],
            Self::ControllerManager => &["controllers"],
            Self::Scheduler | Self::Kubelet => &[],
        }
    }
}

impl ExtraArgs {
    pub fn of(&self, component: CoreComponent) -> &Flags {
        match component {
            CoreComponent::Etcd => &self.etcd,
            CoreComponent::ApiServer => &self.api_server,
            CoreComponent::ControllerManager => &self.controller_manager,
            CoreComponent::Scheduler => &self.scheduler,
            CoreComponent::Kubelet => &self.kubelet,
        }
    }

    pub(crate) fn has_list_flags(&self) -> bool {
        let has_some =
            |component: CoreComponent| component.list_flags().iter().any(|name| self.of(component).contains_key(*name));
        CoreComponent::ALL.into_iter().any(has_some)
    }
}
