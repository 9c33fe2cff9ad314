package quorate

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	// As a query parameter, it stands for the header where only a path can be sent.
	override = "x-http-method-override"
	// One more than a request may name, so that the node refuses it.
	mostOverrides = 4
)

var (
	// Where the cluster, which normalises a path, could pick another route than a router that takes
	// it as it is. The caller could then choose what is charged, and to whom.
	ambiguousPath = regexp.MustCompile(`(?i)//|\\|%2f|%5c|/(\.|%2e){1,2}(/|$)`)
	methodName    = regexp.MustCompile(`^[\w-]+$`)
	methodList    = regexp.MustCompile(`[^,+\s]+`)
)

// routePath is the path by which the policy's routes pick an operation. It leaves out the query,
// which may hold secrets, but for method overrides: a request is never cheaper than a route that they name.
func routePath(r *http.Request) (string, error) {
	path := r.URL.EscapedPath()
	// EscapedPath drops a RawPath that is not well encoded, by which some routers still go.
	if ambiguousPath.MatchString(path) || ambiguousPath.MatchString(r.URL.RawPath) {
		return "", invalid("the path holds an encoded slash, a dot segment or an empty segment")
	}
	lists := slices.Concat(r.Header.Values(override), r.Header.Values("X-HTTP-Method"), r.Header.Values("X-Method-Override"))
	// The pairs that can be read are all that a router would read.
	query, _ := url.ParseQuery(strings.ReplaceAll(r.URL.RawQuery, ";", "&"))
	lists = append(lists, query[override]...)
	if r.Method == http.MethodPost {
		lists = append(lists, query["_method"]...)
	}
	var others []string
	for _, other := range methodList.FindAllString(strings.ToUpper(strings.Join(lists, ",")), -1) {
		if len(others) < mostOverrides && other != r.Method && methodName.MatchString(other) && !slices.Contains(others, other) {
			others = append(others, other)
		}
	}
	if others == nil {
		return path, nil
	}
	return path + "?" + url.Values{override: others}.Encode(), nil
}
