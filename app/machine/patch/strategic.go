package patch

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"

	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

var missingMergeKey = regexp.MustCompile(`does not contain declared merge key: (\w+)$`)

func strategicMerge(data, body []byte, schema reflect.Type) (patched []byte, err error) {
	// The library panics on some malformed directives.
	defer func() {
		if recover() != nil {
			err = errors.New("one of its $ directives is malformed")
		}
	}()
	patched, err = strategicpatch.StrategicMergePatchUsingLookupPatchMeta(data, body, tolerant{strategicpatch.PatchMetaFromStruct{T: schema}})
	if err == nil {
		return patched, nil
	}
	// The library's errors print whole entries, and an entry may hold a password.
	if match := missingMergeKey.FindStringSubmatch(err.Error()); match != nil {
		return nil, fmt.Errorf("an entry of a list has no %s, by which entries are matched", match[1])
	}
	return nil, errors.New(printedValue.ReplaceAllString(err.Error(), "..."))
}

var printedValue = regexp.MustCompile(`(?s)\[?map\[.*\]`)

// tolerant merges the fields that this build does not know as a plain merge patch would.
type tolerant struct {
	known strategicpatch.LookupPatchMeta
}

func (t tolerant) LookupPatchMetadataForStruct(key string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	return t.lookUp(strategicpatch.LookupPatchMeta.LookupPatchMetadataForStruct, key)
}

func (t tolerant) LookupPatchMetadataForSlice(key string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	return t.lookUp(strategicpatch.LookupPatchMeta.LookupPatchMetadataForSlice, key)
}

func (t tolerant) Name() string { return "field" }

type lookUp func(strategicpatch.LookupPatchMeta, string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error)

func (t tolerant) lookUp(find lookUp, key string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	if t.known != nil {
		if child, meta, err := find(t.known, key); err == nil {
			return tolerant{child}, meta, nil
		}
	}
	return tolerant{}, strategicpatch.PatchMeta{}, nil
}
