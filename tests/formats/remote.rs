//! Remote files, from servers on this machine that `scripts/with-servers` starts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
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

/// A web server that gives `answer` each request's head, and sends what that returns. Returns its address.
pub fn serve(answer: impl Fn(&str) -> Vec<u8> + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let mut lines = BufReader::new(&client).lines().map_while(Result::ok);
                loop {
                    let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
                    if head.is_empty() || (&client).write_all(&answer(&head.join("\n"))).is_err() {
                        return;
                    }
                }
            });
        }
    });
    address
}

pub fn reply(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// The bytes that a request asks for, and the header that says which they are.
fn asked_for<'a>(request: &str, file: &'a [u8]) -> (&'a [u8], String) {
    let range = request.lines().find_map(|line| line.strip_prefix("range: bytes=")).unwrap_or("0-");
    let (start, end) = match range.split_once('-').map(|(a, b)| (a.parse(), b.parse::<usize>())) {
        Some((Ok(start), last)) => {
            (start, last.map_or(file.len(), |last| file.len().min(last + 1)))
        }
        _ => (file.len() - range[1..].parse::<usize>().unwrap(), file.len()),
    };
    (&file[start..end], format!("Content-Range: bytes {start}-{}/{}\r\n", end - 1, file.len()))
}

pub fn ranged(request: &str, file: &[u8], headers: &str) -> Vec<u8> {
    match asked_for(request, file) {
        (body, range) if request.contains("range:") => {
            reply("206 Partial", &(range + headers), body)
        }
        _ => reply("200 OK", headers, file),
    }
}

#[test]
fn the_path_the_password_and_the_headers_go_out_as_given() {
    let file = pyramid([128, 64], 512);
    let server = serve(move |request| {
        let is_let_in = request.starts_with("GET /a%2Bb//c%2Fd.tif?sig=x%2By ")
            && request.contains("authorization: Basic bWU6cEBzcw==")
            && request.contains("x-key: hush");
        if is_let_in {
            ranged(request, &file, "")
        } else {
            reply("401 No", "", b"<html>hush</html>")
        }
    });
    let url = format!("http://me:p%40ss@{server}/a%2Bb//c%2Fd.tif?sig=x%2By");
    let with = |remote| OpenOptions::new().remote(remote).open(&url);
    let source = with(Remote::new().header("X-Key", "hush")).unwrap();
    check(&source);
    let name = format!("http://{server}/a%2Bb//c%2Fd.tif");
    assert_eq!(source.metadata().name, name);
    let refusal = with(Remote::new()).unwrap_err();
    assert_eq!(refusal.to_string(), format!("{name}: the server answered 401 Unauthorized"));
    assert!(!refusal.is_transient());
    let refusal = with(Remote::new().header("X-Key", "hush\nhush")).unwrap_err().to_string();
    assert!(refusal.contains("header") && !refusal.contains("hush"), "{refusal}");
}

#[test]
fn servers_that_curl_reads_from_are_read() {
    let (file, count) = (pyramid([128, 64], 2048), AtomicUsize::new(0));
    let server = serve(move |request| {
        let (turn, (body, range)) = (count.fetch_add(1, SeqCst), asked_for(request, &file));
        match request.split(['/', ' ']).nth(2).unwrap() {
            "named" => {
                ranged(request, &file, "Content-Disposition: inline; filename=\"żółć.tif\"\r\n")
            }
            "mirrors" => {
                let time =
                    format!("Last-Modified: Mon, 01 Jan 2024 00:00:{:02} GMT\r\n", turn % 60);
                ranged(request, &file, &format!("ETag: W/\"{turn}\"\r\n{time}"))
            }
            "whole" => reply("200 OK", "", &file),
            "moved" => reply("302 Found", "Location: /named\r\n", b""),
            _ => {
                let head = format!("HTTP/1.1 206 Partial\r\nTransfer-Encoding: chunked\r\n{range}");
                let head = format!("{head}\r\n{:x}\r\n", body.len());
                [head.as_bytes(), body, b"\r\n0\r\n\r\n"].concat()
            }
        }
    });
    for kind in ["named", "mirrors", "whole", "moved", "chunked"] {
        check(&miptail::open(format!("http://{server}/{kind}")).unwrap());
    }
}

#[test]
fn a_plain_jpeg_is_downloaded_once() {
    let file = std::fs::read("assets/bmng.jpg").unwrap();
    let (len, sent) = (file.len(), Arc::new(AtomicUsize::new(0)));
    let counter = sent.clone();
    let server = serve(move |request| {
        counter.fetch_add(asked_for(request, &file).0.len(), SeqCst);
        ranged(request, &file, "")
    });
    let source = miptail::open(format!("http://{server}/earth.jpg")).unwrap();
    read(&source, 0, Region::new(0, 0, 1, 1)).unwrap();
    assert_eq!(sent.load(SeqCst), len);
}

/// `.ci/run` allows 256 file descriptors.
#[test]
fn thousands_of_files_share_their_connections() {
    let file = pyramid([16, 16], 16);
    let server = serve(move |request| ranged(request, &file, ""));
    let open = |number| miptail::open(format!("http://{server}/{number}.tif")).unwrap();
    let sources: Vec<_> = (0..10_000).map(open).collect();
    sources.iter().step_by(1000).for_each(check);
}
