package main

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/pawl/pawl/internal/testkit"
)

// TestSecuredKafka runs Pawl against a broker that allows nothing but what docs/kafka.md lists.
func TestSecuredKafka(t *testing.T) {
	folder := t.TempDir()
	authority := issue(t, folder, "ca", nil)
	server := issue(t, folder, "broker", &authority)
	issue(t, folder, "pawl", &authority)
	stranger := issue(t, folder, "other-ca", nil)
	issue(t, folder, "stranger", &stranger)
	token := unsignedToken(time.Hour)
	addresses := map[string]string{
		"CERTS": folder, "TOKEN": token, "EXPIRED": unsignedToken(-time.Hour), "TOKEN_URL": startTokens(t, token), "REGISTRY": startRegistry(t, server, token),
	}
	client := startSecuredBroker(t, folder, addresses)
	admin := kadm.NewClient(client)
	extension{
		setup: func(env *testscript.Env) {
			for name, value := range addresses {
				env.Setenv(name, value)
			}
		},
		commands: map[string]func(*testscript.TestScript, []string){
			// grant USE...: gives the pipeline the documented ACLs for these uses
			"grant": func(ts *testscript.TestScript, uses []string) {
				for _, acl := range documentedACLs(ts, uses) {
					acl.set(failing{t, ts}, admin, true)
				}
			},
			// needs USE...: without any one of those ACLs, check names it
			"needs": func(ts *testscript.TestScript, uses []string) {
				for _, acl := range documentedACLs(ts, uses) {
					acl.set(failing{t, ts}, admin, false)
					err := ts.Exec("pawl", "check")
					if said := ts.ReadFile("stdout"); err == nil || !strings.Contains(said, acl.operation) || !strings.Contains(said, "PROBLEM kafka") {
						ts.Fatalf("check passes over the lack of %v", acl)
					}
					acl.set(failing{t, ts}, admin, true)
				}
			},
			// kafka SETTINGS: writes pawl.yaml, as base.yaml with these as `kafka`
			"kafka": func(ts *testscript.TestScript, args []string) {
				ts.Check(os.WriteFile(ts.MkAbs("pawl.yaml"), []byte(ts.ReadFile("base.yaml")+"kafka: {"+strings.Join(args, " ")+"}\n"), 0o600))
			},
			// theirs VALUE: makes the topic $THEIRS, with one record
			"theirs": func(ts *testscript.TestScript, args []string) {
				_, err := admin.CreateTopic(t.Context(), 1, 1, nil, ts.Getenv("THEIRS"))
				ts.Check(err)
				ts.Check(client.ProduceSync(t.Context(), &kgo.Record{Topic: ts.Getenv("THEIRS"), Value: []byte(args[0])}).FirstErr())
			},
			// obey: runs, as the administrator, the kafka-topics commands that were printed
			"obey": func(ts *testscript.TestScript, _ []string) {
				for _, command := range regexp.MustCompile(`--create --topic (\S+) --partitions (\d) --replication-factor 1(.*)`).FindAllStringSubmatch(ts.ReadFile("stdout"), -1) {
					configs := map[string]*string{}
					for _, config := range strings.Split(command[3], " --config ")[1:] {
						key, value, _ := strings.Cut(config, "=")
						configs[key] = &value
					}
					_, err := admin.CreateTopic(t.Context(), int32(command[2][0]-'0'), 1, configs, command[1])
					ts.Check(err)
				}
			},
		},
	}.scripts(t, "sqlite", "secure")
}

type acl struct{ resource, pattern, name, operation string }

var aclRow = regexp.MustCompile("(?m)^\\| (\\w+)[^|]* \\| (\\w+) \\| (literal|prefixed) `(.+)` \\| (.+) \\|$")

// documentedACLs reads the table in the docs, for the script's pipeline. A use is the first word of a row.
func documentedACLs(ts *testscript.TestScript, uses []string) (acls []acl) {
	for _, row := range aclRow.FindAllStringSubmatch(ts.ReadFile(ts.Getenv("REPOSITORY")+"/docs/kafka.md"), -1) {
		name := strings.NewReplacer("shop", ts.Getenv("NAME"), "theirs", ts.Getenv("THEIRS")).Replace(row[4])
		for operation := range strings.SplitSeq(row[5], ", ") {
			if slices.Contains(uses, row[1]) {
				acls = append(acls, acl{row[2], row[3], name, operation})
			}
		}
	}
	if acls == nil {
		ts.Fatalf("the docs list no ACLs for %v", uses)
	}
	return acls
}

// set grants or revokes an ACL, and waits until the broker knows.
func (a acl) set(t testing.TB, admin *kadm.Client, granted bool) {
	pattern, err := kmsg.ParseACLResourcePatternType(a.pattern)
	testkit.Must(t, err)
	operation, err := kmsg.ParseACLOperation(a.operation)
	testkit.Must(t, err)
	b := kadm.NewACLs().Allow("User:pawl").AllowHosts("*").ResourcePatternType(pattern).Operations(operation)
	map[string]func(...string) *kadm.ACLBuilder{"Topic": b.Topics, "Group": b.Groups, "TransactionalId": b.TransactionalIDs}[a.resource](a.name)
	if granted {
		_, err = admin.CreateACLs(t.Context(), b)
	} else {
		_, err = admin.DeleteACLs(t.Context(), b)
	}
	testkit.Must(t, err)
	testkit.Await(t, fmt.Sprint(a), func() bool {
		found, err := admin.DescribeACLs(t.Context(), b)
		return err == nil && (len(found[0].Described) > 0) == granted
	})
}

const securedBroker = `
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@${CONTROLLER}
controller.listener.names=CONTROLLER
inter.broker.listener.name=ADMIN
listeners=ADMIN://${ADMIN},CONTROLLER://${CONTROLLER},MUTUAL://${MUTUAL},LOGIN://${LOGIN},CLEAR://${CLEAR}
listener.security.protocol.map=ADMIN:PLAINTEXT,CONTROLLER:PLAINTEXT,MUTUAL:SSL,LOGIN:SASL_SSL,CLEAR:SASL_PLAINTEXT
log.dirs=${CERTS}/data
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
ssl.keystore.type=PEM
ssl.keystore.location=${CERTS}/broker.both
ssl.truststore.type=PEM
ssl.truststore.location=${CERTS}/ca.pem
ssl.principal.mapping.rules=RULE:^CN=(.*)/$1/
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.login.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.login.connections.max.reauth.ms=60000
listener.name.login.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_pawl="hunter2";
listener.name.login.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.login.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.login.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
listener.name.clear.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=4000000
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
`

// startSecuredBroker adds its listeners to the addresses, and returns a client that may do anything.
func startSecuredBroker(t *testing.T, folder string, addresses map[string]string) *kgo.Client {
	for _, listener := range []string{"ADMIN", "CONTROLLER", "MUTUAL", "LOGIN", "CLEAR"} {
		addresses[listener] = unusedAddress(t)
	}
	properties := filepath.Join(folder, "kafka.properties")
	testkit.Must(t, os.WriteFile(properties, []byte(os.Expand(securedBroker, func(name string) string { return cmp.Or(addresses[name], "$"+name) })), 0o600))
	java := func(ctx context.Context, args ...string) *exec.Cmd {
		options := []string{"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", testkit.Env(t, "PAWL_TEST_KAFKA_JARS") + "/*"}
		return exec.CommandContext(ctx, "java", append(options, args...)...)
	}
	if output, err := java(t.Context(), "kafka.tools.StorageTool", "format", "--cluster-id", "secured", "--config", properties,
		"--add-scram", "SCRAM-SHA-256=[name=pawl,password=hunter2]", "--add-scram", "SCRAM-SHA-512=[name=pawl,password=hunter2]").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	broker := java(t.Context(), "kafka.Kafka", properties)
	broker.Stderr = t.Output()
	testkit.Must(t, broker.Start())
	t.Cleanup(func() { _ = broker.Wait() }) // the context has killed it
	client, err := kgo.NewClient(kgo.SeedBrokers(addresses["ADMIN"]), kgo.MetadataMinAge(20*time.Millisecond))
	testkit.Must(t, err)
	t.Cleanup(client.Close)
	testkit.Await(t, "the broker", func() bool {
		brokers, err := kadm.NewClient(client).ListBrokers(t.Context())
		return err == nil && len(brokers) == 1
	})
	return client
}

// issue writes NAME.pem, NAME.key and NAME.both. With no signer it makes an authority.
func issue(t *testing.T, folder, name string, signer *tls.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: signer == nil, BasicConstraintsValid: true,
	}
	signer = cmp.Or(signer, &tls.Certificate{Leaf: template, PrivateKey: key})
	signed, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	testkit.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	testkit.Must(t, err)
	certPEM, keyPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	for ending, content := range map[string][]byte{".pem": certPEM, ".key": keyPEM, ".both": slices.Concat(keyPEM, certPEM)} {
		testkit.Must(t, os.WriteFile(filepath.Join(folder, name+ending), content, 0o600))
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	testkit.Must(t, err)
	return pair
}

// unsignedToken is what Kafka's own validator for development takes.
func unsignedToken(life time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"pawl","exp":%d}`, time.Now().Add(life).Unix())) + "."
}

// knows tells whether a request has Pawl's user and password.
func knows(request *http.Request) bool {
	user, password, _ := request.BasicAuth()
	return user == "pawl" && password == "hunter2"
}

// startTokens starts an OAuth server, and returns its token_url.
func startTokens(t *testing.T, token string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); !knows(request) || request.FormValue("scope") != "kafka" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, request.FormValue("client_secret"))
			return
		}
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","expires_in":3600}`, token)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// startRegistry starts one behind TLS that takes the password or the token, and returns its URL.
func startRegistry(t *testing.T, certificate tls.Certificate, token string) string {
	registry := srfake.New()
	t.Cleanup(registry.Close)
	behind, err := url.Parse(registry.URL())
	testkit.Must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !knows(request) && request.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, `{"error_code":401,"message":"Unauthorized"}`, http.StatusUnauthorized)
			return
		}
		httputil.NewSingleHostReverseProxy(behind).ServeHTTP(w, request)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.Config.ErrorLog = log.New(t.Output(), "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}
