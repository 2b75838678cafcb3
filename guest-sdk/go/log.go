package weir

import (
	"fmt"

	"weir/internal/abi"
)

// Debugf writes to Weir's log at the level debug.
func Debugf(format string, arguments ...any) { abi.Log(abi.Debug, fmt.Sprintf(format, arguments...)) }

// Infof writes to Weir's log at the level info.
func Infof(format string, arguments ...any) { abi.Log(abi.Info, fmt.Sprintf(format, arguments...)) }

// Warnf writes to Weir's log at the level warn.
func Warnf(format string, arguments ...any) { abi.Log(abi.Warn, fmt.Sprintf(format, arguments...)) }

// Errorf writes to Weir's log at the level error. It does not fail the call.
func Errorf(format string, arguments ...any) { abi.Log(abi.Error, fmt.Sprintf(format, arguments...)) }
