//! Sends join requests to a cluster's join service from one of its workers.

use jiff::Timestamp;
use keelyard_model::node_files::paths;
use keelyard_node::join::{JoinClaim, JoinRequest};
use keelyard_pki::SigningRequest;
use keelyard_testbed::Container;
use keelyard_testbed::cloud::Instance;
use serde_json::json;

pub struct JoiningWorker {
    pub machine: Container,
    /// The name of the worker's Node.
    pub name: String,
    pub cluster_id: String,
    pub service: Instance,
}

const POOL: &str = "workers";

impl JoiningWorker {
    /// A claim to this Node name, with the keys that the worker joined with.
    pub fn claim(&self, name: &str) -> JoinClaim {
        let request = |file: &str| {
            let key = self.machine.run(&format!("sed -n '/BEGIN PRIVATE/,/END PRIVATE/p' {file}")).unwrap();
            SigningRequest::create_pem(&key, &format!("system:node:{name}")).unwrap()
        };
        let [client_request, serving_request] = [paths::KUBELET_CLIENT, paths::KUBELET_KEY].map(request);
        JoinClaim { made_at: Timestamp::now(), client_request, serving_request, cpus: 1, memory_bytes: 1 << 30 }
    }

    pub fn binding(&self, claim: &JoinClaim) -> String {
        claim.binding(&self.cluster_id, POOL)
    }

    /// Returns the reply's body, followed by its HTTP status.
    fn send(&self, claim: &JoinClaim, proof: &str) -> String {
        let application = JoinRequest { claim: claim.clone(), proof: proof.to_owned() };
        self.machine.write("/root/application.json", &json!(application).to_string()).unwrap();
        let url = format!("https://{}:6447/v1/clusters/{}/pools/{POOL}/join", self.service.address, self.cluster_id);
        self.machine
            .run(&format!(
                "curl --silent --insecure --write-out ' %{{http_code}}' --data @/root/application.json {url}"
            ))
            .unwrap()
    }

    #[track_caller]
    pub fn is_refused(&self, claim: &JoinClaim, proof: &str, why: &str) {
        let reply = self.send(claim, proof);
        assert!(reply.ends_with(" 403") && reply.contains(why), "no refusal for `{why}`: {reply:.300}");
    }

    /// `prove` creates this worker's own proof for a binding. `other` is another worker's name.
    pub fn gets_only_its_own_name_and_only_once(&self, prove: impl Fn(&str) -> String, other: &str) {
        let theirs = self.claim(other);
        self.is_refused(&theirs, &prove(&self.binding(&theirs)), "requested a certificate for another node");

        let own = self.claim(&self.name);
        let proof = prove(&self.binding(&own));
        let reply = self.send(&own, &proof);
        assert!(reply.ends_with(" 200") && reply.contains("BEGIN CERTIFICATE"), "{reply:.300}");
        self.is_refused(&own, &proof, "replay");

        let key = SigningRequest::generate_key().unwrap();
        let client_request = SigningRequest::create_pem(&key, &format!("system:node:{}", self.name)).unwrap();
        let rekeyed = JoinClaim { client_request, ..self.claim(&self.name) };
        self.is_refused(&rekeyed, &proof, "");
        self.is_refused(&rekeyed, &prove(&self.binding(&rekeyed)), "has joined already");
    }
}
