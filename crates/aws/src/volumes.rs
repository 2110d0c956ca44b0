//! The EBS volumes that the cluster's CSI driver creates. They hold the user's data, so they outlast the cluster.

use keelyard_model::cloud::{CloudNames, POOL_TAG};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::api::{Client, filter};
use crate::kinds::instance;
use crate::ownership::{Tags, cluster_tag_filter};
use crate::{Aws, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    volume_id: String,
    size: u32,
    tag_set: Tags,
}

/// The volumes of the cluster with these names, but not its machines' boot disks.
async fn list(client: &Client, names: CloudNames<'_>) -> Result<Vec<Volume>> {
    let request = json!({"Filter": [filter("tag-key", [names.controllers_tag()])], "MaxResults": 500});
    let mut volumes: Vec<Volume> = client.ec2("DescribeVolumes", request).list("volumeSet").await?;
    volumes.retain(|volume| volume.tag_set.get(POOL_TAG).is_none());
    Ok(volumes)
}

/// A warning for each volume that stays when the cluster is deleted.
pub async fn warn_of_retained(aws: &Aws) -> Result<Vec<String>> {
    let volumes = list(&aws.client, aws.names()).await?;
    let warning = |Volume { volume_id: id, size, tag_set }: Volume| {
        let namespace = tag_set.get("kubernetes.io/created-for/pvc/namespace");
        let name = tag_set.get("kubernetes.io/created-for/pvc/name");
        let claim = match (namespace, name) {
            (Some(namespace), Some(name)) => format!(" of {namespace}/{name}"),
            _ => String::new(),
        };
        format!(
            "the volume {id}{claim} ({size} GiB) is kept, and is billed until you run \
             `aws ec2 delete-volume --region {} --volume-id {id}`",
            aws.settings.region
        )
    };
    Ok(volumes.into_iter().map(warning).collect())
}

/// The driver may attach only what has its own cluster's tag, and sets that only when it creates a volume.
pub async fn adopt(aws: &Aws, former: CloudNames<'_>) -> Result<Vec<String>> {
    let key = aws.names().controllers_tag();
    let mut volumes = list(&aws.client, former).await?;
    volumes.retain(|volume| volume.tag_set.get(&key).is_none());
    let ids = Vec::from_iter(volumes.iter().map(|volume| volume.volume_id.as_str()));
    if ids.is_empty() {
        return Ok(Vec::new());
    }

    let machines =
        instance::list_non_terminated::<IgnoredAny>(&aws.client, vec![cluster_tag_filter(former.id)]).await?;
    if !machines.is_empty() {
        return Ok(vec![format!(
            "the cluster {} that made the backup still has machines, so this one cannot attach its volumes. Once \
             they are gone, run `aws ec2 create-tags --region {} --tags Key={key},Value=owned --resources {}`",
            former.cluster_name_for_controllers(),
            aws.settings.region,
            ids.join(" "),
        )]);
    }
    let tags = Tags::default().with(&key, "owned");
    // One call takes 1,000 ids.
    for chunk in ids.chunks(1000) {
        tags.sync_in_ec2(&Tags::default(), chunk, &aws.client).await?;
    }
    Ok(Vec::new())
}
