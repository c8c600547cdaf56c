import com.pixelmed.dicom.AttributeList;
import com.pixelmed.validate.DicomSRValidator;

/** Runs PixelMed's SR validator on many files, compiling its rules once. */
public class ValidateAll {
    public static void main(String[] paths) throws Exception {
        DicomSRValidator validator = new DicomSRValidator();
        for (String path : paths) {
            AttributeList attributes = new AttributeList();
            attributes.read(path);
            System.out.println("=== next file");
            System.out.println(validator.validate(attributes));
        }
    }
}
