//! The macro that combines a cloud's kinds into the resource type and the provider that the engine takes.

/// Defines the enum `Resource` of a cloud's kinds, and implements [`keelyard_engine::ResourceProvider`] for the cloud.
///
/// Write `resources!(Aws: Vpc, Subnet, Instance)`. The kinds are read in the order in which they are listed.
#[macro_export]
macro_rules! resources {
    ($cloud:ty: $($kind:ident),+ $(,)?) => {
        /// A resource of any kind that a cluster has on this cloud.
        #[derive(Clone, Debug, ::serde::Serialize)]
        #[serde(untagged)]
        #[allow(clippy::large_enum_variant)]
        pub enum Resource {
            PreExisting($crate::PreExisting),
            $($kind($kind)),+
        }

        impl From<$crate::PreExisting> for Resource {
            fn from(resource: $crate::PreExisting) -> Self {
                Self::PreExisting(resource)
            }
        }

        $(impl From<$kind> for Resource {
            fn from(resource: $kind) -> Self {
                Self::$kind(resource)
            }
        })+

        impl Resource {
            /// Adds the resource's Terraform blocks. A pre-existing resource has none.
            pub(crate) fn export(
                &self,
                imports: &$crate::Imports<'_>,
                exporter: &mut <$cloud as $crate::CloudBackend>::Exporter<'_>,
            ) {
                match self {
                    Self::PreExisting(_) => {}
                    $(Self::$kind(resource) => {
                        let import = imports.get::<$kind>(&$crate::ResourceKind::name(resource));
                        $crate::ResourceKind::export(resource, import, exporter);
                    })+
                }
            }

            fn node(&self) -> Option<&str> {
                match self {
                    Self::PreExisting(_) => None,
                    $(Self::$kind(resource) => $crate::ResourceKind::node(resource)),+
                }
            }
        }

        impl ::keelyard_engine::Resource for Resource {
            fn key(&self) -> ::keelyard_engine::ResourceKey {
                match self {
                    Self::PreExisting(resource) => resource.key.clone(),
                    $(Self::$kind(resource) => {
                        <$kind as $crate::ResourceKind>::key(&$crate::ResourceKind::name(resource))
                    })+
                }
            }

            fn depends_on(&self) -> Vec<::keelyard_engine::ResourceKey> {
                match self {
                    Self::PreExisting(_) => Vec::new(),
                    $(Self::$kind(resource) => $crate::ResourceKind::depends_on(resource)),+
                }
            }

            fn on_change(&self, path: &str) -> ::keelyard_engine::ChangeEffect {
                match self {
                    Self::PreExisting(_) => ::keelyard_engine::ChangeEffect::Nothing,
                    $(Self::$kind(resource) => $crate::effect_of_change(resource, path)),+
                }
            }

            fn on_replaced(&self, dependency: &::keelyard_engine::ResourceKey) -> ::keelyard_engine::ChangeEffect {
                match self {
                    Self::PreExisting(_) => ::keelyard_engine::ChangeEffect::Nothing,
                    $(Self::$kind(resource) => $crate::ResourceKind::on_replaced(resource, dependency)),+
                }
            }

            fn is_kept_when_unused(kind: &str) -> bool {
                let kinds = [$(
                    (<$kind as $crate::ResourceKind>::KIND, <$kind as $crate::ResourceKind>::IS_KEPT_WHEN_UNUSED)
                ),+];
                kinds.contains(&(kind, true))
            }

            fn is_pre_existing(&self) -> bool {
                matches!(self, Self::PreExisting(_))
            }

            fn is_replaced_by_lifecycle(&self) -> bool {
                self.node().is_some()
            }

            fn disrupted_nodes(&self, action: ::keelyard_engine::Action) -> Vec<String> {
                use ::keelyard_engine::Action;
                match (self.node(), action) {
                    (Some(node), Action::Replace | Action::Delete) => vec![node.to_owned()],
                    _ => Vec::new(),
                }
            }
        }

        // Each kind's future is boxed, so that a call does not take as much stack as the largest of them.
        #[::async_trait::async_trait]
        impl ::keelyard_engine::ResourceProvider for $cloud {
            type Resource = Resource;
            type Outputs = $crate::Outputs;

            async fn observe(
                &self,
            ) -> ::std::result::Result<Vec<::keelyard_engine::ObservedResource<$crate::Outputs>>, ::keelyard_engine::ProviderError> {
                let listing = Box::pin($crate::CloudBackend::list(self)).await?;
                let mut found = $crate::FoundResources::new($crate::CloudBackend::cluster_id(self));
                $(::anyhow::Context::with_context(
                    <$kind as $crate::ResourceKind>::read(self, &listing, &mut found),
                    || format!("cannot read a {}", <$kind as $crate::ResourceKind>::KIND),
                )?;)+
                Ok(found.into_observed())
            }

            async fn create(
                &self,
                desired: &Resource,
                inputs: &::keelyard_engine::ResourceInputs<$crate::Outputs>,
            ) -> ::std::result::Result<$crate::Outputs, ::keelyard_engine::ProviderError> {
                let dependencies = $crate::Dependencies(inputs);
                let result = match desired {
                    Resource::PreExisting(resource) => {
                        Err(::anyhow::anyhow!("{} must exist already", resource.key).into())
                    }
                    $(Resource::$kind(resource) => {
                        let handle = Box::pin($crate::ResourceKind::create(resource, self, &dependencies)).await;
                        handle.map(|handle| $crate::Outputs::new(resource.clone(), handle))
                    })+
                };
                result.map_err(<Self as $crate::CloudBackend>::classify_write_failure)
            }

            async fn update(
                &self,
                desired: &Resource,
                current: &::keelyard_engine::ObservedResource<$crate::Outputs>,
                inputs: &::keelyard_engine::ResourceInputs<$crate::Outputs>,
            ) -> ::std::result::Result<$crate::Outputs, ::keelyard_engine::ProviderError> {
                let dependencies = $crate::Dependencies(inputs);
                $(if let (Resource::$kind(resource), Some(existing)) = (desired, current.outputs.get::<$kind>()) {
                    let handle = Box::pin($crate::ResourceKind::update(resource, existing, self, &dependencies)).await;
                    let handle = handle.map_err(<Self as $crate::CloudBackend>::classify_write_failure)?;
                    return Ok($crate::Outputs::new(resource.clone(), handle));
                })+
                Err(::anyhow::anyhow!("{} does not belong to the cluster, and is never changed", current.key).into())
            }

            async fn delete(
                &self,
                current: &::keelyard_engine::ObservedResource<$crate::Outputs>,
            ) -> ::std::result::Result<(), ::keelyard_engine::ProviderError> {
                $(if let Some(existing) = current.outputs.get::<$kind>() {
                    return Box::pin(<$kind as $crate::ResourceKind>::delete(existing, self)).await;
                })+
                Err(::anyhow::anyhow!("{} does not belong to the cluster, and is never deleted", current.key).into())
            }
        }
    };
}
