use std::net::Ipv4Addr;
use std::time::Duration;

use keelyard_node::services::probe::{self, ProbeOutcome, ProbePort, ProbeTarget, StopCondition};
use tokio::net::{TcpListener, UdpSocket};

use crate::support::{TIMEOUT, free_address};

#[tokio::test]
async fn dns_does_not_wait_for_lost_or_wrong_answers() {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let server = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut query = [0; 512];
        for attempt in 0.. {
            let (length, client) = socket.recv_from(&mut query).await.unwrap();
            let mut response = query[..length].to_vec();
            response[2] = 0x81;
            response[7] = 1;
            response.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 10, 96, 0, u8::from(attempt > 3)]);
            if attempt > 1 {
                socket.send_to(&response, client).await.unwrap();
            }
        }
    });
    probe::dns(server, "kubernetes.default", Ipv4Addr::new(10, 96, 0, 1), TIMEOUT).await.unwrap();
    let error = probe::dns(server, "kubernetes.default", Ipv4Addr::new(10, 96, 0, 2), Duration::from_secs(1)).await;
    assert!(error.unwrap_err().to_string().ends_with("last seen: the addresses [10.96.0.1]"));
}

#[tokio::test]
async fn each_kind_of_port_is_told_apart() {
    let open = free_address();
    let closed = free_address();
    let taken = free_address();
    let _owners = (TcpListener::bind(taken).await.unwrap(), UdpSocket::bind(taken).await.unwrap());
    let both = |port: u16| [format!("{port}").parse::<ProbePort>().unwrap(), format!("{port}/UDP").parse().unwrap()];
    let listening = probe::listen(open.ip(), &[both(open.port()), both(taken.port())].concat()).await.unwrap();
    assert_eq!(listening.bound, both(open.port()));
    assert_eq!(listening.in_use, both(taken.port()));

    let targets = [open, closed, taken].map(|address| [format!("{address}/tcp"), format!("{address}/udp")]);
    let targets: Vec<ProbeTarget> = targets.concat().iter().map(|text| text.parse().unwrap()).collect();
    let outcomes = async |targets| -> Vec<_> {
        probe::connect(targets, Duration::from_secs(2)).await.into_iter().map(|probed| probed.outcome).collect()
    };
    use ProbeOutcome::{Answered, Refused, TimedOut};
    assert_eq!(outcomes(&targets).await, [Answered, Answered, Refused, Refused, Answered, TimedOut]);

    listening.serve(StopCondition::Elapsed(Duration::ZERO)).await.unwrap();
    assert_eq!(outcomes(&targets[..2]).await, [Refused, Refused]);
}

#[test]
fn an_invalid_port_or_target_is_rejected() {
    for text in ["", "0", "65536", "80/sctp", "http"] {
        assert!(text.parse::<ProbePort>().is_err(), "{text}");
    }
    assert!("192.0.2.1".parse::<ProbeTarget>().is_err());
}
