package load

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/validate"
)

// No message in this file quotes a value, since any of them may be a secret.

func (f *fitter) fitScalar(n *node, t reflect.Type, path string) *node {
	wanted, literal := "a whole number", n.literal
	switch t.Kind() {
	case reflect.String, reflect.Slice:
		return f.fitText(n, path)
	case reflect.Bool:
		wanted, literal = "true or false", yamlBooleans[strings.ToLower(n.value())]
	case reflect.Float32, reflect.Float64:
		wanted = "a number"
	}
	if literal == "" && t.Kind() != reflect.Bool {
		literal = n.value()
	}
	if literal == "null" || json.Unmarshal([]byte(literal), reflect.New(t).Interface()) != nil {
		message := "must be " + wanted
		if _, err := strconv.ParseInt(literal, 10, 64); err == nil && t.Kind() != reflect.Bool {
			message = "the number is out of range"
		}
		f.say(api.Error, n, path, message, placeholderAdvice(n))
		return nil
	}
	if n.literal == "" {
		f.say(api.Warning, n, path, "is text, and was read as "+wanted, "remove the quotes")
	}
	return &node{shape: scalar, line: n.line, text: n.text, literal: literal}
}

func placeholderAdvice(n *node) string {
	if placeholder.MatchString(n.text) {
		return "it holds a placeholder, so render the template first"
	}
	return ""
}

var curlyQuoted = regexp.MustCompile(`^[“”‘’](.*)[“”‘’]$`)

func (f *fitter) fitText(n *node, path string) *node {
	switch {
	case n.shape != scalar:
		f.say(api.Error, n, path, fmt.Sprintf("is %s, but must be text", n.shape), "write one value in quotes, with commas between its parts if it has several")
		return nil
	case n.literal != "":
		f.say(api.Warning, n, path, "is a number or boolean to YAML, and was read as text", "put it in quotes")
	case curlyQuoted.MatchString(n.text):
		f.say(api.Warning, n, path, "is in typographic quotes, which were removed", `use plain quotes (")`)
		return text(curlyQuoted.ReplaceAllString(n.text, "$1"), n.line)
	}
	return text(n.text, n.line)
}

// fitOwnForm fits durations, times, tokens, quantities and the like.
func (f *fitter) fitOwnForm(n *node, t reflect.Type, path string) *node {
	fitted := n.copy()
	fitted.text = n.value()
	switch t {
	case reflect.TypeFor[metav1.Duration]():
		fitted.text, fitted.literal = strings.ToLower(strings.ReplaceAll(n.value(), " ", "")), ""
	case reflect.TypeFor[api.Token]():
		fitted.literal = ""
	case reflect.TypeFor[metav1.Time]():
		for _, layout := range []string{"2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 Z0700"} {
			if moment, err := time.Parse(layout, n.value()); err == nil {
				fitted.text = moment.Format(time.RFC3339)
			}
		}
	case reflect.TypeFor[resource.Quantity]():
		if validate.HugeExponent.MatchString(n.value()) {
			fitted.text, fitted.literal = "", ""
		}
	}
	err := json.Unmarshal(fitted.json(), reflect.New(t).Interface())
	if err == nil {
		return fitted
	}
	message, fix := "is not a valid "+t.Name(), ""
	switch t {
	case reflect.TypeFor[metav1.Duration]():
		message, fix = "is not a duration", durationAdvice(fitted.text)
	case reflect.TypeFor[api.Token]():
		message, fix = err.Error(), "`slipway token generate` makes one"
	case reflect.TypeFor[metav1.Time]():
		message, fix = "is not a time with a zone", "write it like 2030-01-31T12:00:00Z"
	case reflect.TypeFor[resource.Quantity]():
		message, fix = "is not a quantity", "write it like 250m, 512Mi or 2"
	}
	f.say(api.Error, n, path, message, cmp.Or(placeholderAdvice(n), fix))
	return nil
}

var longDuration = regexp.MustCompile(`^(\d{1,5})([dwy])[a-z]*$`)

func durationAdvice(text string) string {
	if match := longDuration.FindStringSubmatch(text); match != nil {
		count, _ := strconv.Atoi(match[1])
		return fmt.Sprintf("the largest unit is the hour, so write %dh", count*map[string]int{"d": 24, "w": 7 * 24, "y": 365 * 24}[match[2]])
	}
	return "write a number and a unit, such as 30s, 10m or 24h"
}
