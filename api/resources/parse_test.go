package resources

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/mesos"
)

func TestParseReadsWhatPeopleWrite(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "resources")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return "file://" + path
	}
	const asJSON = `[{"name":"cpus","type":"SCALAR","scalar":{"value":4}},{"name":"gpus","type":"SCALAR","scalar":{"value":0}},
		{"name":"mem","type":"SCALAR","scalar":{"value":64},"role":"db"},
		{"name":"ports","type":"RANGES","ranges":{"range":[{"begin":1,"end":5},{"begin":9,"end":9}]}}]`
	for _, flag := range []string{
		"cpus:4;gpus:0;mem(db):64;ports:[1-5,9-9]",
		" cpus(*) : 3 ; cpus:1.0;gpus:0; mem ( db ):64;ports: [ 9, 1 - 3, 4-5 ];",
		file("\ufeffcpus:4\r\ngpus:0\r\nmem(db):64;\r\n\r\nports:[1-5,\r\n 9-9]\r\n"),
		asJSON,
		file("\ufeff" + strings.ReplaceAll(asJSON, "\n", "\r\n")),
	} {
		s, given, err := Parse(flag)
		require.NoError(t, err, flag)
		assert.Equal(t, "cpus:4;mem(db):64;ports:[1-5,9-9]", s.String())
		assert.Equal(t, map[string]bool{"cpus": true, "gpus": true, "mem": true, "ports": true}, given)
	}
}

func TestParseNamesTheFault(t *testing.T) {
	for flag, message := range map[string]string{
		"cpus":                       "expected NAME:VALUE",
		"mem:4GB":                    "no unit",
		"cpus:4,mem:64":              "separate resources with ';'",
		"cpus:-1":                    "expected a number",
		"cpus:0.0001":                "rounds to 0",
		"CPUs:1":                     "case-sensitive",
		"ports:80":                   "RANGES",
		"ports:[9-1]":                "BEGIN at most END",
		"ports:[1-9":                 "brackets",
		"ports:[1-9];ports(a):[9-9]": "more than one reservation",
		"x:1;x:{a}":                  "must have the type SCALAR",
		"x:{a,a}":                    "twice",
		"cpus(-a):1":                 "dash",
		"file:///no/such/file":       "no such file",
		`[{"nume":"cpus"}]`:          "nume",
		`[{"name":"cpus","type":"SCALAR","scalar":{"value":1},"role":"a","reservation":{}}]`: "through the API",
	} {
		_, _, err := Parse(flag)
		assert.ErrorContains(t, err, message, flag)
	}
}

func TestFromProtoNamesTheFault(t *testing.T) {
	for message, spoil := range map[string]func(*mesos.Resource){
		"revocable":          func(m *mesos.Resource) { m.Revocable = &mesos.Resource_RevocableInfo{} },
		"shared":             func(m *mesos.Resource) { m.Shared = &mesos.Resource_SharedInfo{} },
		"provider":           func(m *mesos.Resource) { m.ProviderId = &mesos.ResourceProviderID{} },
		"disk.source":        func(m *mesos.Resource) { m.Disk.Source = &mesos.Resource_DiskInfo_Source{} },
		"NaN is not between": func(m *mesos.Resource) { m.Scalar.Value = new(math.NaN()) },
		"needs 'scalar'":     func(m *mesos.Resource) { m.Scalar = nil },
		"reserved disk":      func(m *mesos.Resource) { m.Reservations = nil },
		"inside the sandbox": func(m *mesos.Resource) { m.Disk.Volume.ContainerPath = new("a/../../b") },
		"persistence ID":     func(m *mesos.Resource) { m.Disk.Persistence.Id = new("../x") },
		"host_path":          func(m *mesos.Resource) { m.Disk.Volume.HostPath = new("/etc") },
		"refined only":       func(m *mesos.Resource) { m.Reservations = append(m.Reservations, m.Reservations[0]) },
		"'role' is":          func(m *mesos.Resource) { m.Role = new("other") },
	} {
		list := volume(reserved("disk:1", "db"), "v", "data").Proto(Format{Refined: true})
		spoil(list[0])
		_, err := FromProto(list)
		assert.ErrorContains(t, err, message)
	}
}

func TestValidateRole(t *testing.T) {
	for _, role := range []string{"*", "a", "a/b-c", "a.b", "..."} {
		assert.NoError(t, ValidateRole(role))
	}
	for _, role := range []string{"", "/a", "a/", "a//b", "a/..", ".", "a/*", "-a", "a b", "a\n", `a\b`, strings.Repeat("a", 256)} {
		assert.Error(t, ValidateRole(role), role)
	}
}

func TestParseAttributes(t *testing.T) {
	attributes, err := ParseAttributes("rack: r1;level:2.5;url:http://x;slots:[1-2,4];zones:{a,b};cold:-5")
	require.NoError(t, err)
	legacy, err := json.Marshal(LegacyAttributes(attributes))
	require.NoError(t, err)
	assert.JSONEq(t, `{"rack":"r1","level":2.5,"url":"http://x","slots":"[1-2, 4-4]","zones":"{a, b}","cold":"-5"}`, string(legacy))
	_, err = ParseAttributes("rack")
	assert.ErrorContains(t, err, "NAME:VALUE")
}

func FuzzParse(f *testing.F) {
	f.Add("cpus(a/b):4;ports:[1-5,9];zones:{a,b}")
	f.Add(`[{"name":"cpus","type":"SCALAR","scalar":{"value":4}}]`)
	f.Fuzz(func(t *testing.T, flag string) {
		if strings.Contains(flag, "file://") {
			return
		}
		_, _ = ParseAttributes(flag)
		if s, _, err := Parse(flag); err == nil {
			decoded, err := Decode(s.Encode())
			require.NoError(t, err)
			require.Equal(t, s, decoded)
		}
	})
}
