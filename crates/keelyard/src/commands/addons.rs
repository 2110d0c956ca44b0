//! `addons update`.

use anyhow::Result;
use keelyard_lifecycle::PinUpdate;
use keelyard_spec::{Pin, without_query};

use crate::arguments::CommonOptions;
use crate::environment::downloader;
use crate::exit::refusal;
use crate::target::Target;
use crate::terminal;

pub async fn update(names: &[String], common: &CommonOptions) -> Result<()> {
    let Target::File(file, context) = Target::resolve(common).await? else {
        return Err(refusal("`addons update` writes the keelyard.lock beside a spec; name its file with -f"));
    };
    let (loaded, updates) = keelyard_lifecycle::update_pins(&file, &context, names, &downloader(common)).await?;
    terminal::print_diagnostics(&loaded.warnings);
    if updates.is_empty() {
        return terminal::print_line("There is nothing to update: keelyard.lock pins no download of these add-ons.");
    }
    for PinUpdate { addon, before, after } in &updates {
        let source = without_query(&after.source);
        let change = match before {
            None => format!("pinned at {}", describe(after)),
            Some(before) if before.digest == after.digest => format!("stays at {}", describe(after)),
            Some(before) => {
                if before.version == after.version
                    && let Some(version) = &after.version
                {
                    terminal::warning(format_args!("{source} {version} was published again, with other content"));
                }
                format!("{} -> {}", describe(before), describe(after))
            }
        };
        terminal::print_line(format_args!("{addon}: {source} {change}"))?;
    }
    Ok(())
}

fn describe(pin: &Pin) -> String {
    let digest = format!("{:.19}", pin.digest);
    match &pin.version {
        Some(version) => format!("{version} ({digest})"),
        None => digest,
    }
}
