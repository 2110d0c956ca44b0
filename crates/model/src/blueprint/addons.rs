//! Renders a blueprint's add-ons: first the built-in ones, then the user's.

use std::collections::BTreeSet;

use keelyard_spec::BundleSource;
use keelyard_spec::release::{self, CoreImage, MonitoringComponent, REDIS_IMAGE};

use crate::addon::default_namespace;
use crate::catalog::{BuiltinAddon, POD_IDENTITY_WEBHOOK, ingress};
use crate::{Blueprint, ClusterFacts, ConfigCheck, Object, ReleaseFile, RenderedAddon};

impl Blueprint {
    /// Every add-on, in the order to apply: kube-proxy, the CNI, DNS, the cloud's, the built-in ones, the user's.
    pub fn addons(&self, facts: &ClusterFacts) -> Vec<RenderedAddon> {
        let mut addons: Vec<RenderedAddon> = self
            .builtin_addons(self.running_network())
            .map(|builtin| self.render_builtin_addon(builtin, facts))
            .collect();
        for (addon, objects) in self.user_addons() {
            let with_credentials = |objects: &[Object]| {
                let mut objects = objects.to_vec();
                if addon.needs_cloud_credentials {
                    for object in &mut objects {
                        self.inject_credentials(object, &addon.name, &facts.cloud);
                    }
                }
                objects
            };
            let upgrade_objects = self.upgrade_objects(&addon.name).map(with_credentials);
            let mut installed =
                self.addon(&addon.name, with_credentials(objects), default_namespace(addon), &[], facts);
            // A pod that is created before the webhook is registered never gets its role.
            if self.uses_service_account_role(objects, default_namespace(addon)) {
                installed.depends_on.push(POD_IDENTITY_WEBHOOK.name.to_owned());
            }
            addons.push(RenderedAddon { upgrade_objects, ..installed });
        }
        addons
    }

    /// The spec's CNI, if `builtin` replaces it and it is therefore not among [`Self::addons`].
    pub fn replaced_cni(&self, facts: &ClusterFacts) -> Option<RenderedAddon> {
        if !self.builtin_replaces_cni() {
            return None;
        }
        Some(self.render_builtin_addon(&self.network()?.addon, facts))
    }

    /// The images that the add-ons need and that no bundle holds by default. An air-gapped cluster needs them too.
    pub fn addon_images(&self) -> BTreeSet<String> {
        let facts = ClusterFacts::placeholder(self.spec());
        let bundled = self.bundled_images(&facts);
        let images = self.addons(&facts).into_iter().flat_map(|addon| addon.images);
        images.filter(|image| !bundled.contains(image)).collect()
    }

    /// The built-in add-ons whose admission webhooks need a certificate among the cloud's secrets.
    pub fn addons_with_webhooks(&self) -> impl Iterator<Item = &'static str> {
        self.builtin_addons(None).filter(|builtin| builtin.has_webhook).map(|builtin| builtin.name)
    }

    /// The check of each built-in add-on that validates its configuration in the cluster, by the add-on's name.
    pub fn config_checks(&self) -> impl Iterator<Item = (&'static str, ConfigCheck)> {
        self.builtin_addons(None).filter_map(|builtin| {
            let build_check = builtin.config_check?;
            Some((builtin.name, build_check(self)?))
        })
    }

    /// The images that source `packages` builds for this cluster's add-ons, since no registry has them.
    pub fn built_images(&self) -> Vec<String> {
        let mut images = Vec::new();
        if self.spec().kubernetes.source != BundleSource::Packages {
            return images;
        }
        if self.spec().monitoring().is_some() {
            images.extend(MonitoringComponent::ALL.map(|part| part.image(BundleSource::Packages)));
        }
        if self.has_addon(ingress::NAME) {
            images.push(release::traefik_image(BundleSource::Packages));
        }
        if self.user_objects().flat_map(Object::images).any(|image| image == REDIS_IMAGE) {
            images.push(REDIS_IMAGE.to_owned());
        }
        images
    }

    /// The manifests that the add-ons need from their upstream releases.
    pub fn release_files(&self) -> Vec<ReleaseFile> {
        self.builtin_addons(self.running_network()).flat_map(|builtin| builtin.release_files).copied().collect()
    }

    fn render_builtin_addon(&self, builtin: &BuiltinAddon, facts: &ClusterFacts) -> RenderedAddon {
        let needs_credentials = builtin.cloud_permissions.is_some();
        let calls_cloud = needs_credentials || builtin.name == POD_IDENTITY_WEBHOOK.name;
        let mut objects: Vec<Object> = (builtin.objects)(self, facts).into_iter().map(Object::from).collect();
        if needs_credentials {
            for controller in objects.iter_mut().filter(|object| object.kind() == "Deployment") {
                self.move_to_control_plane(controller);
                self.inject_credentials(controller, builtin.name, &facts.cloud);
                self.inject_proxy_env(controller);
            }
        }
        let addon = self.addon(builtin.name, objects, "kube-system", builtin.indirect_images, facts);
        RenderedAddon { release_files: builtin.release_files, calls_cloud, ..addon }
    }

    fn addon(
        &self,
        name: &str,
        objects: Vec<Object>,
        namespace: &str,
        extra_images: &[&str],
        facts: &ClusterFacts,
    ) -> RenderedAddon {
        let upgrade_objects = self.upgrade_objects(name).unwrap_or_default();
        let mut images: BTreeSet<&str> = objects.iter().chain(upgrade_objects).flat_map(Object::images).collect();
        images.extend(extra_images.iter().copied());
        let images: Vec<String> = images.into_iter().map(str::to_owned).collect();
        let bundled = self.bundled_images(facts);
        let runs_from_bundle = images.iter().all(|image| bundled.contains(image));
        let listed = self.spec().addons.iter().find(|listed| listed.name == name);
        RenderedAddon {
            name: name.to_owned(),
            release_files: &[],
            objects,
            upgrade_objects: None,
            depends_on: listed.map(|listed| listed.depends_on.clone()).unwrap_or_default(),
            namespace: namespace.to_owned(),
            images,
            runs_from_bundle,
            calls_cloud: false,
        }
    }

    fn bundled_images(&self, facts: &ClusterFacts) -> Vec<String> {
        let release = self.spec().release();
        let mut images: Vec<String> = CoreImage::ALL.into_iter().map(|part| release.image(part)).collect();
        images.push(facts.node_image.clone());
        images.extend(self.built_images());
        images
    }
}
