//! Commands and flags that do not exist.

use crate::sandbox::Sandbox;

#[test]
fn another_tools_word_leads_to_the_right_command() {
    let sandbox = Sandbox::with("");
    for (command, advice) in [
        ("destroy", "`keelyard delete`"),
        ("down", "`keelyard stop`"),
        ("-f cluster.yaml upgrade apply", "`kubernetes.version`"),
        ("create cluster", "`keelyard apply`"),
        ("ls", "`keelyard list`"),
        ("validate", "`keelyard check`"),
        ("restart", "`keelyard start`"),
        ("backup create", "`keelyard backup` alone"),
        ("backup ls", "one of: list"),
        ("apply --dry-run", "`keelyard plan`"),
        ("apply --set=a=b", "second file"),
        ("apply -f cluster.yaml prod.yaml", "its own `-f`"),
    ] {
        let output = sandbox.refuses(command, &[advice]).stderr;
        assert!(!output.contains("similar") && !output.contains("restore"), "{output}");
    }
}

#[test]
fn only_a_typo_is_corrected() {
    let sandbox = Sandbox::with("");
    for (command, meant) in [("delte", "delete"), ("render manifest", "manifests"), ("plan --exitcode", "--exit-code")]
    {
        sandbox.refuses(command, &[&format!("did you mean `{meant}`?")]);
    }
    for command in ["replay", "resolve", "rotate cas-and-keys", "apply --delete", "status --namespace a"] {
        let output = sandbox.refuses(command, &[]).stderr;
        let guesses = ["similar", "did you mean", "--delete-volumes", "--name "];
        assert!(!guesses.iter().any(|guess| output.contains(guess)), "{output}");
    }
}
