//! What stock clients cannot be made to do: stall, send nonsense, or meet a busy disk on cue.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::BufMut;
use creel_machine::ledger::MIN_CAPACITY_BYTES;
use creel_model::auxiliary::Application;
use creel_model::events::Event;
use creel_model::events::worker::WorkerEvent;
use creel_model::{Events, Settings};
use creel_net::{Conn, ConnectionLimit};
use creel_wire::hadoop::Token;
use creel_wire::mapreduce::JobKey;
use creel_wire::spark::place;
use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::connection::Connection;
use super::*;

pub(super) const APPLICATION: &str = "application_1_0001";
const CHUNK: u8 = 1;
const CHUNK_FAILURE: u8 = 2;
const ANSWER: u8 = 4;
const CALL_FAILURE: u8 = 5;

/// The services on one disk with one thread.
pub(super) struct Node {
    pub services: NodeLocal,
    ports: [u16; 2],
    ledger: Ledger,
    disks: DiskPool,
    announced: std::sync::mpsc::Receiver<Event>,
}

async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::task::yield_now().await;
    }
}

/// A connection that no service has taken yet, and its other end.
pub(super) async fn connection() -> (Connection, TcpStream) {
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let permit = Arc::new(ConnectionLimit::new("a test's port", 1).try_acquire().unwrap());
    let conn = Conn::adopt(listener.accept().await.unwrap().0.into_std().unwrap()).unwrap();
    (Connection::new(conn, permit), peer)
}

fn application_folder(root: &TempDir) -> PathBuf {
    root.path().join("local/appcache").join(APPLICATION)
}

fn write(path: PathBuf, bytes: impl AsRef<[u8]>) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

fn write_block(root: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    write(application_folder(root).join("blocks").join(place(name, 1, 64).1), bytes)
}

impl Node {
    /// Starts, or restarts, with the application alive or not.
    pub fn start(root: &TempDir, application_lives: bool) -> Self {
        Self::start_with(Settings::default(), root, application_lives)
    }

    fn start_with(settings: Settings, root: &TempDir, application_lives: bool) -> Self {
        let settings = settings
            .with("yarn.nodemanager.aux-services", "spark_shuffle,mapreduce_shuffle,tez_shuffle")
            .with("yarn.nodemanager.local-dirs", root.path().join("local").display());
        let (ledger, disks) = (Ledger::new(MIN_CAPACITY_BYTES), DiskPool::new(1));
        let listen =
            [(); 3].map(|()| (Listener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), None)).into();
        let config = NodeLocalConfig::from_settings(&settings).unwrap();
        let (events, announced) = Events::channel();
        let remover: Remover =
            Arc::new(|tree| Box::pin(async move { fs::remove_dir_all(tree).unwrap() }));
        let mut services =
            NodeLocal::open(config, listen, root.path(), &ledger, &disks, remover, events).unwrap();
        if application_lives {
            let (id, folders) = (APPLICATION.parse().unwrap(), vec![application_folder(root)]);
            let application = Application { id, user: "alice".into(), folders };
            let mut token = Vec::new();
            Token { password: "key".into(), ..Token::default() }.put_writable(&mut token);
            for (name, data) in
                [("spark_shuffle", &[][..]), ("mapreduce_shuffle", &token), ("tez_shuffle", &token)]
            {
                services.services()[name].start_application(&application, data).unwrap();
            }
        }
        services.serve();
        let ports = [Engine::Spark, Engine::MapReduce].map(|e| services.port(e).unwrap());
        Self { services, ports, ledger, disks, announced }
    }

    pub async fn executor(&self) -> Executor {
        Executor(TcpStream::connect((Ipv4Addr::LOCALHOST, self.ports[0])).await.unwrap())
    }

    async fn reducer(&self) -> Reducer {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.ports[1])).await.unwrap();
        Reducer(BufReader::new(stream), self.ports[1])
    }

    /// The status and body of the reply from Tez's service.
    async fn ask_tez(&self, query: &str, key: &str) -> (String, Vec<u8>) {
        let port = self.services.port(Engine::Tez).unwrap();
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
        let (head, body) = Reducer(BufReader::new(stream), port).get(query, key.as_bytes()).await;
        (head[9..12].to_owned(), body)
    }
}

pub(super) struct Executor(TcpStream);

fn text(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&u32::try_from(text.as_ref().len()).unwrap().to_be_bytes(), text.as_ref()].concat()
}

impl Executor {
    async fn send(&mut self, frame: &[u8]) {
        self.0.write_u64(frame.len() as u64 + 8).await.unwrap();
        self.0.write_all(frame).await.unwrap();
    }

    async fn receive(&mut self) -> Vec<u8> {
        let mut frame = vec![0; usize::try_from(self.0.read_u64().await.unwrap()).unwrap() - 8];
        self.0.read_exact(&mut frame).await.unwrap();
        frame
    }

    /// A call about executor 1, whose next field is a list of one text.
    async fn call(&mut self, kind: u8, item: &str, rest: &[u8]) -> Vec<u8> {
        let body = [&[kind][..], &text(APPLICATION), &text("1"), &[0, 0, 0, 1], &text(item), rest];
        self.send(&[&[3][..], &[0; 8], &text(body.concat())].concat()).await;
        self.receive().await
    }

    pub async fn register(&mut self, root: &TempDir) -> u8 {
        let folder = application_folder(root).join("blocks");
        self.call(2, folder.to_str().unwrap(), &[0, 0, 0, 64, 0, 0, 0, 0]).await[0]
    }

    async fn ask_for(&mut self, block: &str) {
        let opened = self.call(0, block, &[]).await;
        assert_eq!(opened[0], ANSWER, "{}", String::from_utf8_lossy(&opened));
        self.send(&[&[0], &opened[14..22], &[0; 4]].concat()).await;
    }

    /// The type of the response, and the block or the reason.
    async fn fetch(&mut self, block: &str) -> (u8, String) {
        self.ask_for(block).await;
        let frame = self.receive().await;
        (frame[0], String::from_utf8_lossy(&frame[13..]).into())
    }
}

#[tokio::test]
async fn an_executor_registers_while_the_disk_and_the_ledger_are_full() {
    let root = TempDir::new().unwrap();
    let node = Node::start(&root, true);
    let (_release, held) = std::sync::mpsc::channel::<()>();
    node.disks.threads_for(root.path()).spawn(move || assert!(held.recv().is_err()));
    let account = node.ledger.account();
    tokio::spawn(async move {
        loop {
            std::mem::forget(account.reserve(1024).await);
        }
    });
    until(|| node.ledger.usage().waiting > 0).await;
    assert_eq!(node.executor().await.register(&root).await, ANSWER);
}

#[tokio::test]
async fn a_burst_of_small_large_and_missing_blocks_is_answered_in_order_with_or_without_memory() {
    const SIZES: [Option<usize>; 6] =
        [Some(100), Some(200_000), None, Some(0), Some(32 << 10), Some(7)];
    let root = TempDir::new().unwrap();
    let blocks = Vec::from_iter((0..150).zip(SIZES.into_iter().cycle()).map(|(number, size)| {
        let (name, bytes) = (format!("rdd_1_{number}"), size.map(|size| vec![number; size]));
        bytes.iter().for_each(|bytes| drop(write_block(&root, &name, bytes)));
        (name, bytes)
    }));
    let node = Node::start(&root, true);
    let mut executor = node.executor().await;
    executor.register(&root).await;
    let names = Vec::from_iter(blocks.iter().flat_map(|(name, _)| text(name)));
    let open = [&[0][..], &text(APPLICATION), &text("1"), &150_u32.to_be_bytes(), &names].concat();

    for has_memory in [true, false] {
        let account = node.ledger.account();
        let taken =
            std::iter::from_fn(|| account.reserve(4096).now_or_never().filter(|_| !has_memory));
        let _taken = Vec::from_iter(taken);
        executor.send(&[&[3][..], &[0; 8], &text(&open)].concat()).await;
        let stream = executor.receive().await[14..22].to_vec();
        let request =
            |chunk: u32| [&21_u64.to_be_bytes()[..], &[0], &stream, &chunk.to_be_bytes()].concat();
        executor.0.write_all(&Vec::from_iter((0..150).flat_map(request))).await.unwrap();
        for (chunk, (name, bytes)) in (0_u32..).zip(&blocks) {
            let frame = executor.receive().await;
            assert_eq!(frame[9..13], chunk.to_be_bytes());
            assert!((frame[0] == CHUNK).then(|| &frame[13..]) == bytes.as_deref(), "{name}");
        }
    }
    until(|| node.ledger.usage().used_bytes == 0).await;
    assert_eq!(node.services.status().spark.served_blocks, 2 * 125);
}

#[tokio::test]
async fn registrations_survive_a_restart_for_as_long_as_their_application() {
    let root = TempDir::new().unwrap();
    write_block(&root, "rdd_1_2", "cached");
    let stored = root.path().join("spark-executors").join(APPLICATION);
    let first = Node::start(&root, true);
    first.executor().await.register(&root).await;
    until(|| stored.join("1").exists()).await;
    write(stored.join("2"), "a damaged record");

    let second = Node::start(&root, true);
    assert_eq!(second.executor().await.fetch("rdd_1_2").await, (CHUNK, "cached".into()));
    assert_eq!(second.services.status().spark_executors, 1);

    let third = Node::start(&root, false);
    assert_eq!(third.executor().await.call(0, "rdd_1_2", &[]).await[0], CALL_FAILURE);
    until(|| !stored.exists()).await;
}

#[tokio::test]
async fn a_registration_that_cannot_be_stored_does_not_leave_the_one_that_it_replaces() {
    let root = TempDir::new().unwrap();
    write_block(&root, "rdd_1_2", "of the first attempt");
    let stored = root.path().join("spark-executors").join(APPLICATION);
    let node = Node::start(&root, true);
    node.executor().await.register(&root).await;
    until(|| stored.join("1").exists()).await;
    fs::create_dir(stored.join("1.new")).unwrap();
    node.executor().await.register(&root).await;
    until(|| !stored.join("1").exists()).await;
    assert_eq!(Node::start(&root, true).services.status().spark_executors, 0);
}

#[tokio::test]
async fn a_reader_that_stalls_holds_up_nobody_else() {
    const LARGE: usize = 64 << 20;
    let root = TempDir::new().unwrap();
    write_block(&root, "rdd_1_1", vec![7; LARGE]);
    write_block(&root, "rdd_1_2", "small");
    let node = Node::start(&root, true);
    let mut stalled = node.executor().await;
    stalled.register(&root).await;
    stalled.ask_for("rdd_1_1").await;
    stalled.0.readable().await.unwrap();

    assert_eq!(node.executor().await.fetch("rdd_1_2").await, (CHUNK, "small".into()));
    assert!(stalled.receive().await[13..] == vec![7; LARGE]);
}

#[tokio::test]
async fn a_block_that_its_files_do_not_hold_fails_alone() {
    let root = TempDir::new().unwrap();
    write_block(&root, "shuffle_0_0_0.index", [0u64, 4, 2, 9].map(u64::to_be_bytes).concat());
    write_block(&root, "shuffle_0_0_0.data", "datum");
    let link = write_block(&root, "rdd_0_0", "");
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(write(root.path().join("secret"), "secret"), link).unwrap();
    let node = Node::start(&root, true);
    let mut executor = node.executor().await;
    executor.register(&root).await;

    for (block, reason) in [
        ("shuffle_0_0_1", "its offsets fall"),
        ("shuffle_0_0_2", "it has 5 bytes"),
        ("shuffle_0_0_3", "no entry 4"),
        ("shuffle_0_1_0", "shuffle_0_1_0.index"),
        ("rdd_0_0", "rdd_0_0"),
    ] {
        let (kind, text) = executor.fetch(block).await;
        assert!(kind == CHUNK_FAILURE && text.contains(reason), "{block}: {text}");
    }
    assert_eq!(executor.fetch("shuffle_0_0_0").await, (CHUNK, "datu".into()));
}

#[tokio::test]
async fn a_hard_link_to_another_users_file_is_not_served() {
    creel_testkit::needs_root!();
    let root = TempDir::new().unwrap();
    let own = write_block(&root, "rdd_0_0", "own");
    let (foreign, link) =
        (write(root.path().join("x"), "secret"), write_block(&root, "rdd_0_1", ""));
    fs::remove_file(&link).unwrap();
    fs::hard_link(foreign, link).unwrap();
    for path in [application_folder(&root), own] {
        std::os::unix::fs::chown(path, Some(65534), None).unwrap();
    }
    let node = Node::start(&root, true);
    let mut executor = node.executor().await;
    executor.register(&root).await;

    assert_eq!(executor.fetch("rdd_0_0").await, (CHUNK, "own".into()));
    let (kind, reason) = executor.fetch("rdd_0_1").await;
    assert!(kind == CHUNK_FAILURE && reason.contains("belongs to another user"), "{reason}");
}

#[tokio::test]
async fn a_malformed_or_oversized_frame_closes_only_its_connection() {
    let root = TempDir::new().unwrap();
    let node = Node::start(&root, true);
    let mut bystander = node.executor().await;
    for nonsense in [&[0, 0, 0, 0, 0, 0, 0, 9, 99][..], &[0x7f; 8], &[0xff; 8]] {
        let mut vandal = node.executor().await;
        vandal.0.write_all(nonsense).await.unwrap();
        assert!(vandal.0.read_u8().await.is_err());
    }
    assert_eq!(bystander.register(&root).await, ANSWER);
}

struct Reducer(BufReader<TcpStream>, u16);

impl Reducer {
    /// The head and the body of the response.
    async fn get(&mut self, query: &str, key: &[u8]) -> (String, Vec<u8>) {
        let target = format!("/mapOutput?job=job_1_0001&{query}");
        let hash = JobKey::new(key).sign(&format!("{}{target}", self.1));
        let headers = format!("UrlHash: {hash}\r\nname: mapreduce\r\nversion: 1.0.0\r\n");
        self.0
            .write_all(format!("GET {target} HTTP/1.1\r\n{headers}\r\n").as_bytes())
            .await
            .unwrap();
        let mut head = String::new();
        while self.0.read_line(&mut head).await.unwrap() > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        self.0.read_exact(&mut body).await.unwrap();
        (head, body)
    }
}

/// Two partitions, `abc` and `de`. Returns the path of their index.
fn write_map_output(root: &TempDir) -> PathBuf {
    let output = application_folder(root).join("output/attempt_a");
    let mut index = [0u64, 9, 3, 3, 8, 2].map(u64::to_be_bytes).concat();
    index.put_u64(crc32fast::hash(&index).into());
    write(output.join("file.out"), "abcde");
    write(output.join("file.out.index"), index)
}

#[tokio::test]
async fn a_maps_index_may_have_4_mb() {
    let root = TempDir::new().unwrap();
    let path = write_map_output(&root);
    let node = Node::start(&root, true);
    let fetch_with = async |reducers: usize| {
        let mut index = [0u64, 9, 3].map(u64::to_be_bytes).concat().repeat(reducers);
        index.put_u64(crc32fast::hash(&index).into());
        fs::write(&path, index).unwrap();
        let (_, body) = node.reducer().await.get("reduce=174761&map=attempt_a", b"key").await;
        String::from_utf8_lossy(&body).into_owned()
    };
    let refusal = fetch_with(174_763).await;
    assert_eq!(refusal, "the index of attempt_a has 4194320 bytes, and the limit is 4194304");
    assert!(fetch_with(174_762).await.ends_with("abc"));
}

#[tokio::test]
async fn a_node_may_keep_every_reducers_connection() {
    let root = TempDir::new().unwrap();
    write_map_output(&root);
    let keep = Settings::default().with("mapreduce.shuffle.connection-keep-alive.enable", true);
    let node = Node::start_with(keep, &root, true);
    let mut reducer = node.reducer().await;
    for (query, part) in [("reduce=0&map=attempt_a", "abc"), ("reduce=1&map=attempt_a", "de")] {
        assert!(reducer.get(query, b"key").await.1.ends_with(part.as_bytes()));
    }
}

#[tokio::test]
async fn reducers_need_the_jobs_key_and_may_keep_their_connection() {
    let root = TempDir::new().unwrap();
    let index = write_map_output(&root);
    let node = Node::start(&root, true);

    let mut reducer = node.reducer().await;
    let (_, body) = reducer.get("reduce=0&map=attempt_a&keepAlive=true", b"key").await;
    assert_eq!(body, b"\x09attempt_a\x03\x09\x00abc");
    // Only the cache can answer from here on.
    fs::remove_file(index).unwrap();
    let (head, body) = reducer.get("reduce=1&map=attempt_a", b"key").await;
    assert_eq!(body, b"\x09attempt_a\x02\x08\x01de");
    assert!(head.contains("Connection: close") && reducer.0.read_u8().await.is_err());

    for (query, key, status) in [
        ("reduce=0&map=attempt_a", "forged", "401"),
        ("reduce=0&map=../attempt_a", "key", "400"),
        ("reduce=2&map=attempt_a", "key", "500"),
        ("reduce=0&map=attempt_a,attempt_b", "key", "500"),
    ] {
        let (head, _) = node.reducer().await.get(query, key.as_bytes()).await;
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{query}: {head}");
    }
    node.services.services()["mapreduce_shuffle"].stop_application(APPLICATION.parse().unwrap());
    assert!(node.reducer().await.get("reduce=0&map=attempt_a", b"key").await.0.contains(" 401 "));
    assert_eq!(node.services.status().mapreduce.served_bytes, 5);
    let total = WorkerEvent::ServedLocally { application: APPLICATION.parse().unwrap(), bytes: 5 };
    assert_eq!(Vec::from_iter(node.announced.try_iter()), [total.into()]);
}

fn write_tez_output(root: &TempDir, folder: &str, index: &[[u64; 3]]) -> PathBuf {
    let output = application_folder(root).join(folder);
    let mut index: Vec<u8> = index.as_flattened().iter().flat_map(|it| it.to_be_bytes()).collect();
    index.put_u64(crc32fast::hash(&index).into());
    write(output.join("file.out"), "abcde");
    write(output.join("file.out.index"), index)
}

#[tokio::test]
async fn tez_fetches_a_range_of_partitions() {
    let root = TempDir::new().unwrap();
    write_tez_output(
        &root,
        "dag_1/output/attempt_a",
        &[[0, 9, 3], [0, 0, 0], [3, 8, 2], [1, 7, 1]],
    );
    write_tez_output(&root, "dag_1/output/attempt_wide", &[[0, 0, 0]].repeat(100_000));
    let node = Node::start(&root, true);
    let (_, body) = node.ask_tez("dag=1&reduce=0-2&map=attempt_a", "key").await;
    assert_eq!(
        body,
        b"\x03\x09attempt_a\x03\x09\x00\x09attempt_a\0\0\x01\x09attempt_a\x02\x08\x02abcde"
    );
    let (_, body) = node.ask_tez("dag=1&reduce=2&map=attempt_a", "key").await;
    assert_eq!(body, b"\x01\x09attempt_a\x02\x08\x02de");

    for (query, key, status) in [
        ("dag=1&reduce=0&map=attempt_a", "forged", "401"),
        ("dag=1&reduce=2-1&map=attempt_a", "key", "400"),
        ("dag=..&reduce=0&map=attempt_a", "key", "400"),
        ("dag=1&reduce=0-99999&map=attempt_wide,attempt_wide,attempt_wide", "key", "400"),
        ("dag=2&reduce=0&map=attempt_a", "key", "500"),
        ("dag=1&reduce=2-3&map=attempt_a", "key", "500"),
        ("dag=1&reduce=3-4000000000&map=attempt_a", "key", "500"),
    ] {
        assert_eq!(node.ask_tez(query, key).await.0, status, "{query}");
    }
}

#[tokio::test]
async fn tez_deletes_exactly_what_a_signed_request_names() {
    let root = TempDir::new().unwrap();
    let outputs = [
        "dag_1/output/attempt_1_0001_1_00_000000_1_10003",
        "dag_1/output/attempt_1_0001_1_00_000000_10_10003",
        "dag_1/output/attempt_1_0001_1_01_000000_0_10003",
        "dag_10/output/attempt_1_0001_10_00_000000_0_10003",
    ];
    let outputs = outputs.map(|folder| write_tez_output(&root, folder, &[]));
    let left = || outputs.each_ref().map(|output| u8::from(output.exists()));
    let node = Node::start(&root, true);
    for (query, expected) in [
        ("taskAttemptAction=delete&dag=1&map=attempt_1_0001_1_00_000000_1", [0, 1, 1, 1]),
        ("vertexAction=delete&dag=1&vertex=00", [0, 0, 1, 1]),
        ("dagAction=delete&dag=1", [0, 0, 0, 1]),
    ] {
        let before = left();
        assert_eq!((node.ask_tez(query, "forged").await.0.as_str(), left()), ("401", before));
        assert_eq!((node.ask_tez(query, "key").await.0.as_str(), left()), ("200", expected));
    }

    drop(node);
    let trusting = Settings::default().with("creel.tez-shuffle.accept-unsigned-deletions", true);
    let node = Node::start_with(trusting, &root, true);
    assert_eq!(node.ask_tez("dag=10&reduce=0&map=attempt_a", "forged").await.0, "401");
    node.ask_tez("dagAction=delete&dag=10", "forged").await;
    assert_eq!(left(), [0; 4]);
}

/// After how many seconds, and how, a service gives up a peer that sends no more than `sent`.
async fn given_up(service: &impl connection::Protocol, sent: &[u8]) -> (u64, Result<(), String>) {
    let (mut connection, mut peer) = connection().await;
    peer.write_all(sent).await.unwrap();
    if !sent.is_empty() {
        // The paused clock would jump while the bytes are on their way.
        assert!(connection.reader.has_more().await.unwrap());
    }
    let began = tokio::time::Instant::now();
    let outcome = service.converse(connection).await;
    (began.elapsed().as_secs(), outcome.map_err(|error| error.to_string()))
}

#[tokio::test(start_paused = true)]
async fn an_idle_or_stalled_peer_is_given_up_in_time() {
    let root = TempDir::new().unwrap();
    let node = Node::start(&root, true);
    let (spark, mapreduce) = (&*node.services.spark, &*node.services.mapreduce);
    assert_eq!(given_up(spark, b"").await, (3600, Ok(())));
    assert_eq!(given_up(mapreduce, b"").await, (120, Ok(())));

    let stalled = (120, Err("it stalled for 120s in the middle of a frame".to_owned()));
    assert_eq!(given_up(spark, &[0]).await, stalled);
    assert_eq!(given_up(spark, &100u64.to_be_bytes()).await, stalled);
    assert_eq!(given_up(mapreduce, b"GET /").await, stalled);
}
