//! Remote files, from servers on this machine that `scripts/with-servers` starts.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use miptail::{OpenOptions, Region, Remote};
use object_store::ObjectStoreExt;

use crate::bytes::pyramid;
use crate::{Source, assert_level, read, unit};

fn setting(name: &str) -> String {
    std::env::var(name).expect("run this through scripts/with-servers")
}

fn check(source: &Source) {
    assert_level(source, 0, 1e-6, |at| [unit(at, 0), unit(at, 1), unit(at, 2), 1.0]);
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn a_web_server_streams_and_a_change_or_an_absence_is_an_error() {
    let (url, path) =
        (setting("MIPTAIL_HTTP"), PathBuf::from(setting("MIPTAIL_HTTP_ROOT")).join("a b.tif"));
    std::fs::write(&path, pyramid([128, 64], 2048)).unwrap();
    let source = miptail::open(format!("{url}/a%20b.tif")).unwrap();
    check(&source);
    check(&miptail::open(format!("{url}/a%20b.tif?signature=secret")).unwrap());

    let missing =
        miptail::open(format!("{url}/none.tif?signature=secret")).err().unwrap().to_string();
    assert!(
        missing.contains("none.tif") && missing.contains("404") && !missing.contains("secret"),
        "{missing}"
    );
    std::fs::write(&path, pyramid([128, 64], 4096)).unwrap();
    assert!(
        read(&source, 0, Region::new(1000, 200, 1, 1)).unwrap_err().to_string().contains("changed")
    );
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn a_bucket_streams_with_keys_and_only_a_public_one_without() {
    let [endpoint, key, secret] =
        ["MIPTAIL_S3", "MIPTAIL_S3_KEY", "MIPTAIL_S3_SECRET"].map(setting);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for bucket in ["public", "private"] {
        let builder = object_store::aws::AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true);
        let store = builder
            .with_bucket_name(bucket)
            .with_access_key_id(&key)
            .with_secret_access_key(&secret)
            .build()
            .unwrap();
        runtime
            .block_on(store.put(&"slides/a b.tif".into(), pyramid([128, 64], 2048).into()))
            .unwrap();
    }
    let unsigned = Remote::new().endpoint(endpoint);
    let open = |remote: &Remote, bucket| {
        OpenOptions::new().remote(remote.clone()).open(format!("s3://{bucket}/slides/a b.tif"))
    };
    check(&open(&unsigned, "public").unwrap());
    assert!(open(&unsigned, "private").err().unwrap().to_string().contains("403"));
    assert!(open(&unsigned.clone().credentials(&key, "wrong", None), "private").is_err());
    // From within the host's own runtime, too.
    let signed = unsigned.credentials(key, secret, None);
    check(&runtime.block_on(async { open(&signed, "private") }).unwrap());
}

#[test]
fn a_server_that_fails_or_stalls_is_tried_a_bounded_number_of_times() {
    for (reply, attempts) in [
        (&b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"[..], 3..=3),
        (b"", 1..=3),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = std::thread::spawn(move || {
            let serve = |mut client: std::net::TcpStream| {
                (client.read(&mut [0; 4096]).ok()? > 0 && client.write_all(reply).is_ok())
                    .then_some(client)
            };
            listener.incoming().flatten().map_while(serve).collect::<Vec<_>>().len()
        });
        let remote = Remote::new().retries(2).timeout(Duration::from_secs(if reply.is_empty() {
            1
        } else {
            60
        }));
        let opened = OpenOptions::new().remote(remote).open(format!("http://{address}/a.tif"));
        assert!(opened.unwrap_err().is_transient());
        // A connection that says nothing ends the server.
        drop(std::net::TcpStream::connect(address).unwrap());
        assert!(attempts.contains(&server.join().unwrap()));
    }
}
