//! Service accounts, and what they may do.

use keelyard_cloud::terraform::{Block, attribute};
use keelyard_spec::Role as NodeRole;

use super::Exporter;
use crate::resource::{Account, Binding, Role, Scope};

const ROLES: &str = "roles";
const ACCOUNT: &str = "google_service_account";
const CUSTOM_ROLE: &str = "google_project_iam_custom_role";

impl Exporter<'_> {
    /// An account's own name is cut short.
    fn holder(&self, account: &str) -> &'static str {
        NodeRole::ALL.iter().find(|role| self.home.account(**role) == account).map_or("other", |role| role.as_str())
    }

    pub(super) fn email(&self, account: &str) -> String {
        attribute(ACCOUNT, self.holder(account), "email")
    }

    fn account_path(&self, account: &str) -> String {
        self.home.in_project(&format!("serviceAccounts/{}", self.home.email(account)))
    }

    pub(super) fn account(&mut self, Account { name, display_name, disabled }: &Account) {
        let block =
            Block::resource(ACCOUNT, self.holder(name)).set("account_id", name).set("display_name", display_name);
        let block = block.set("description", self.home.mark()).set("disabled", disabled.then_some(true));
        self.add_as(ROLES, block, self.account_path(name));
    }

    pub(super) fn role(&mut self, Role { name, permissions, stage }: &Role) {
        let block = Block::resource(CUSTOM_ROLE, self.short(name)).set("role_id", name).set("title", name);
        let block = block.set("description", self.home.mark()).set("stage", stage).set("permissions", permissions);
        self.add_as(ROLES, block, self.home.in_project(&format!("roles/{name}")));
    }

    pub(super) fn binding(&mut self, binding @ Binding { scope, account, role, conditions }: &Binding) {
        let project = &self.home.settings.project;
        let (kind, field, target, id, on) = match scope {
            Scope::Project => ("google_project_iam_member", "project", project.clone(), project.clone(), "project"),
            Scope::Account(name) => {
                let target = attribute(ACCOUNT, self.holder(name), "name");
                (
                    "google_service_account_iam_member",
                    "service_account_id",
                    target,
                    self.account_path(name),
                    self.holder(name),
                )
            }
            Scope::Bucket(name) => {
                ("google_storage_bucket_iam_member", "bucket", name.clone(), format!("b/{name}"), "bucket")
            }
        };
        let (given, path) = match binding.has_custom_role() {
            true => (self.refer(CUSTOM_ROLE, role, "name"), self.home.in_project(&format!("roles/{role}"))),
            false => (role.clone(), role.clone()),
        };
        let name = format!("{} as {} on {on}", self.holder(account), self.short(role.trim_start_matches("roles/")));
        let id = format!("{id} {path} serviceAccount:{}", self.home.email(account));
        let each = conditions.iter().map(Some).chain(conditions.is_empty().then_some(None));
        for (number, condition) in each.enumerate() {
            let name = if number == 0 { name.clone() } else { format!("{name} {number}") };
            let block = Block::resource(kind, &name).set(field, &target).set("role", &given);
            let block = block.set("member", attribute(ACCOUNT, self.holder(account), "member"));
            let limit =
                condition.map(|text| Block::new("condition").set("title", self.home.mark()).set("expression", text));
            let id = if limit.is_some() { format!("{id} {}", self.home.mark()) } else { id.clone() };
            self.add_as(ROLES, block.nest_all(limit), id);
        }
    }
}
