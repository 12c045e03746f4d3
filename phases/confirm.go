package phases

// Confirm asks the operator a question, and returns an error unless the answer is yes.
type Confirm func(question string) error
