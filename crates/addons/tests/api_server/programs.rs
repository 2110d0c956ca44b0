//! Takes the servers' programs out of a bundle's images.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use keelyard_bundle::{Cache, Request, Silent};
use keelyard_spec::release::Part;
use keelyard_spec::{Arch, Source, Version};
use tar::Archive;

const VERSION: Version = Version { major: 1, minor: 34, patch: 3 };

pub async fn program(name: &str) -> PathBuf {
    static UNPACKING: Mutex<()> = Mutex::new(());

    let cache = Cache::open(Cache::default_dir().unwrap()).unwrap();
    let bundle = cache.fetch(&Request::new(Source::Packages, VERSION, Arch::NATIVE), Arc::new(Silent)).await.unwrap();
    let image = &bundle.image(if name == "etcd" { Part::Etcd } else { Part::ApiServer }).unwrap().archive;
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", image.sha256));
    let _turn = UNPACKING.lock().unwrap();
    if !path.exists() {
        let partial = path.with_extension(std::process::id().to_string());
        unpack(&image.path, name, &partial);
        fs_err::rename(partial, &path).unwrap();
    }
    path
}

fn unpack(image: &Path, name: &str, to: &Path) {
    for blob in Archive::new(fs_err::File::open(image).unwrap()).entries().unwrap() {
        let mut blob = BufReader::new(blob.unwrap());
        let layer: Box<dyn Read> = match blob.fill_buf().unwrap() {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::GzDecoder::new(blob)),
            _ => Box::new(blob),
        };
        // A blob that is no layer ends at its first entry.
        for mut file in Archive::new(layer).entries().unwrap().map_while(Result::ok) {
            if file.header().entry_type().is_file() && file.path().unwrap().ends_with(name) {
                file.unpack(to).unwrap();
                return;
            }
        }
    }
    panic!("{} holds no {name}", image.display());
}
