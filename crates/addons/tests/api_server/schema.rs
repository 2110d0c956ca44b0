//! What `check` says about an object, against what the API server says to keelyard's apply.

use keelyard_model::{Blueprint, UserObjects, manifest};
use keelyard_spec::{SourceFile, SpecContext, Version};
use serde_json::{Value, json};

use crate::server::Server;
use crate::{LONG, addon, budget, core, deployment, object, widget, widget_definition};

fn check(objects: &[&Value]) -> Result<(), String> {
    let text = "{name: demo, kubernetes: {version: 1.34.3}, addons: [{name: a, manifest: a.yaml}]}";
    let parsed =
        keelyard_spec::parse(&SourceFile::new("spec", text), &SpecContext::new("/srv", "/home/ada"), None).unwrap();
    let list = json!({"kind": "List", "items": objects}).to_string();
    let objects = manifest::parse("a.yaml", list.as_bytes()).map_err(|report| report.to_string())?;
    let objects = UserObjects::from([("a".to_owned(), objects)]);
    Blueprint::new(&parsed.spec, &parsed.spans, objects).map(drop).map_err(|report| report.to_string())
}

async fn dry_run(server: &Server, object: &Value) -> Result<(), String> {
    let result = server.manager.dry_run(&addon("a", &[object])).await.map_err(|error| format!("{error:#}"))?;
    result.unchecked.into_iter().next().map_or(Ok(()), |(_, reason)| Err(reason))
}

fn definition() -> Value {
    widget_definition(object(
        "spec:
           type: object
           required: [size]
           properties:
             size: {type: integer, minimum: 1}
             ratio: {type: number}
             colour: {type: string, enum: [red, blue], default: red}
             note: {type: string, nullable: true}
             title: {type: string}
             port: {x-kubernetes-int-or-string: true}
             tags: {type: object, additionalProperties: {type: string}}
             empty: {type: object}
             names: {type: array, items: {type: string}, x-kubernetes-list-type: set}
             parts:
               type: array
               x-kubernetes-list-type: map
               x-kubernetes-list-map-keys: [name]
               items: {type: object, required: [name], properties: {name: {type: string}, spare: {type: boolean}}}
             config:
               type: object
               x-kubernetes-preserve-unknown-fields: true
               properties: {inner: {type: object, properties: {level: {type: integer}}}}",
    ))
}

fn samples() -> Vec<Value> {
    let mut web = deployment("default", "web");
    web["spec"]["template"]["spec"] = object(
        "securityContext: {runAsUser: 1000, runAsNonRoot: true}
volumes: [{name: scratch, emptyDir: {sizeLimit: 1Gi}}]
containers:
  - name: app
    image: app:1
    args: [--verbose]
    env: [{name: MODE, value: live}]
    ports: [{containerPort: 80, name: http}]
    resources: {limits: {cpu: 0.5, memory: 64Mi}}
    readinessProbe: {httpGet: {port: http}, periodSeconds: 5}",
    );
    let mut secret = core("Secret", "default", "login");
    secret["data"] = json!({"key": "aGVsbG8="});
    secret["metadata"]["finalizers"] = json!(["example.com/keep"]);
    let mut custom = widget("default");
    custom["spec"] = object(
        "{size: 1, ratio: 0.5, colour: blue, note: a, title: a, port: 80, tags: {a: b}, empty: {}, names: [a],
          parts: [{name: a, spare: true}], config: {any: thing, inner: {level: 1}}}",
    );
    vec![web, secret, budget("web"), custom]
}

fn pointers(value: &Value, own: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                pointers(value, format!("{own}/{key}"), all);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                pointers(item, format!("{own}/{index}"), all);
            }
        }
        _ => {}
    }
    // These say which object it is.
    if !["", "/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"].contains(&own.as_str()) {
        all.push(own);
    }
}

/// Each copy has one field changed: to another type, by a new key, or by a repeated item.
fn variants(sample: &Value) -> Vec<(String, Value)> {
    let mut places = Vec::new();
    pointers(sample, String::new(), &mut places);
    let mut variants = Vec::new();
    for place in places {
        let mut values =
            vec![Value::Null, json!(7), json!(1.5), json!("text"), json!(""), json!(true), json!([]), json!({})];
        match sample.pointer(&place).unwrap().clone() {
            Value::Array(items) => values.push([&items[..], &items[..]].concat().into()),
            mut fields @ Value::Object(_) => {
                fields["unknown"] = json!("a");
                values.push(fields);
            }
            _ => {}
        }
        for value in values {
            let mut variant = sample.clone();
            *variant.pointer_mut(&place).unwrap() = value.clone();
            variants.push((format!("{} {place} = {value}", sample["kind"]), variant));
        }
    }
    variants
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn check_agrees_with_the_api_server() {
    let server = Server::start().await;
    let definition = definition();
    server.manager.apply(&[addon("definitions", &[&definition])], LONG).await.unwrap();

    let mut disagreements = Vec::new();
    for sample in samples() {
        assert_eq!((check(&[&definition, &sample]), dry_run(&server, &sample).await), (Ok(()), Ok(())));
        for (change, variant) in variants(&sample) {
            match (check(&[&definition, &variant]), dry_run(&server, &variant).await) {
                (Err(message), Ok(())) => disagreements.push(format!("{change}: only check refuses it: {message}")),
                // The server has more rules for values. What it cannot even decode, check must refuse.
                (Ok(()), Err(message)) if is_about_schema(&message) => {
                    disagreements.push(format!("{change}: only the server refuses it: {message}"));
                }
                _ => {}
            }
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));

    let offered = keelyard_model::schema::api_versions(Version::new(1, 34, 3));
    let mut served = server.api.api_versions().await.unwrap();
    served.retain(|api_version| api_version != "example.com/v1");
    assert!(served.iter().all(|api_version| offered.contains(api_version)), "{served:?}");
    assert!(offered.iter().all(|name| served.iter().any(|api_version| name.starts_with(api_version))), "{offered:?}");
}

fn is_about_schema(message: &str) -> bool {
    ["typed patch object", "proper version", "must be of type"].iter().any(|phrase| message.contains(phrase))
}
